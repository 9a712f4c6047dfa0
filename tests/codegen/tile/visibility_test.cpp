#include <gmock/gmock.h>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/compile.h"
#include "attnc/codegen/gradient.h"
#include "attnc/codegen/tile/visibility.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/runtime/tile_map.h"
#include "attnc/specs/catalogue.h"
#include "codegen/plans.h"
#include "codegen/variants.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

/// Rows 128 to 191, against 1000 keys.
class Visibility : public ::testing::Test {
 protected:
  std::string reach(const Expr& mask) {
    const Reach found = tests_.reach(mask, j_, kernel_.body);
    return to_string(Exprs{found.begin, found.end, found.rest});
  }

  /// Whether some, and all, of 64 keys from `first` are visible.
  std::string coverage(const Expr& mask, int first) {
    const Expr step = substitute(mask, {{j_, first + tile_axis("key", 64, 64)}});
    const auto [some, all] = tests_.coverage(step, step, kernel_.body);
    return to_string(Exprs{some, all});
  }

  TileKernel kernel_;
  Program program_;
  TileTests tests_{kernel_, program_};
  Expr i_ = 128 + tile_axis("row", 64, 64);
  Axis j_{"j", 1000};
};

TEST_F(Visibility, TurnsAffineTermsIntoExactLoopBounds) {
  EXPECT_EQ(reach(j_ <= i_), "0, 192, true");
  EXPECT_EQ(reach(j_ < i_ && j_ >= i_ - 10), "118, 191, true");
  EXPECT_EQ(reach(simplify(abs(i_ - j_) <= 3)), "125, 195, true");
  EXPECT_EQ(reach(3 * j_ > i_ && 2 * j_ <= i_), "43, 96, true");
  EXPECT_EQ(reach(j_ <= i_ && j_ % 2 == 0), "0, 192, j % 2 == 0");
}

TEST_F(Visibility, TellsWholePartialAndHiddenTilesApart) {
  EXPECT_EQ(coverage(j_ <= i_, 64), "true, true");
  EXPECT_EQ(coverage(j_ <= i_, 128), "true, false");
  EXPECT_EQ(coverage(j_ <= i_, 192), "false, false");
  EXPECT_EQ(coverage(j_ <= i_ || j_ >= 512, 512), "true, true");
  EXPECT_EQ(coverage(j_ / 64 == i_ / 64, 0), "false, false");
}

TEST_F(Visibility, LoadsEachDistinctEntryOfABlockTableOnce) {
  const Expr table = Expr::make(Op::Read, Type::Bool, {i_ / 128, j_ / 128}, "table");
  EXPECT_EQ(coverage(table, 320), "table(1, 2), table(1, 2)");
  EXPECT_EQ(coverage(table, 352), "table(1, 2) || table(1, 3), table(1, 2) && table(1, 3)");
  EXPECT_TRUE(kernel_.body.empty());
}

TEST_F(Visibility, TakesAnAlignedStepOutOfItsQuotientAndRemainder) {
  const Expr first = natural("n0");
  const Expr position = first + tile_axis("n", 64, 64);
  tests_.align(first, 64);
  EXPECT_EQ(to_string(tests_.without_carries(position / 128)), "n0 / 128");
  EXPECT_EQ(to_string(tests_.without_carries(position % 128)), "n0 % 128 + n");
  for (const Expr& carries : {position / 96, (position + 1) / 128, position % 32})
    EXPECT_TRUE(tests_.without_carries(carries).same(carries)) << to_string(carries);
}

TEST_F(Visibility, FindsMasksThatAreSpeltAsArithmetic) {
  using Spelling = std::function<Expr(const Axis& j, const Expr& score, const Expr& near, const Expr& v)>;
  const Spelling spellings[] = {
      [](auto& j, auto& score, auto& near, auto& v) {
        return sum(j, softmax(j, select(near, score, -kInfinity)) * v);
      },
      [](auto& j, auto& score, auto& near, auto& v) {
        return sum(j, softmax(j, score + select(!near, -kInfinity, 0.0)) * v);
      },
      [](auto& j, auto& score, auto& near, auto& v) {
        return sum(j, softmax(j, (score - select(near, 0.0, kInfinity)) / 2.0) * v);
      },
      [](auto& j, auto& score, auto& near, auto& v) {
        return sum(j, exp(0.1 * select(near, score, -kInfinity)) * v);
      },
      [](auto& j, auto& score, auto& near, auto& v) {
        return sum(j, sigmoid(select(near, score, -kInfinity) - 1.0) * v);
      },
      [](auto& j, auto& score, auto& near, auto& v) {
        return sum(j, softplus(select(!near, -kInfinity, score)) * v);
      },
      [](auto& j, auto& score, auto& near, auto& v) {
        const Expr rectified = max(select(near, score, -kInfinity), 0.0);
        return sum(j, rectified * rectified * v);
      },
      [](auto& j, auto& score, auto& near, auto& v) { return sum(j, tanh(score * to_real(near)) * v); },
      [](auto& j, auto& score, auto& near, auto& v) { return sum(j, -(score * select(near, 1, 0)) * v); },
      [](auto& j, auto& score, auto& near, auto& v) { return sum(j, select(near, tanh(score), 0.0) * v); },
      [](auto& j, auto& score, auto& near, auto& v) { return sum(j, score * to_real(near) * v); }};
  for (const Spelling& spelling : spellings) {
    const Variant variant{"spelt", "", [&](Spec& s) {
                            const Axis i("i", s.dim("length", 128)), j("j", i.extent()), d("d", 4), e("e", 4);
                            const Input x = s.input("x", {i, d});
                            s.output("out", x.dtype(), {i, e})(i, e) =
                                spelling(j, sum(d, x(i, d) * x(j, d)), j < i && i - j < 8, x(j, e));
                          }};
    const Problem problem = Problem::example(variant, {});
    const Plan plan = plan_of(variant, {}, "tile_rows=16 tile_stream=16 splits=1");
    EXPECT_LE(map_tiles(plan, problem, sample_inputs(problem, Sampling::Full)).tiles.size(), 2 * 8);
    expect_reference(with_gradients(variant, {"x"}), {});
  }
}

TEST_F(Visibility, KeepsTheTilesOfAChoiceThatLeavesSomething) {
  using Spelling = std::function<Expr(const Expr& score, const Expr& near)>;
  const Spelling spellings[] = {
      [](auto& score, auto& near) { return sigmoid(score * to_real(near)); },
      [](auto& score, auto& near) { return tanh(select(near, score, -kInfinity)); },
      [](auto& score, auto& near) { return sigmoid(-2.0 * select(near, score, -kInfinity)); },
      [](auto& score, auto& near) { return select(near, score, 0.0) + score; }};
  for (const Spelling& spelling : spellings) {
    const Variant variant{"spelt", "", [&](Spec& s) {
                            const Axis i("i", s.dim("length", 128)), j("j", i.extent()), d("d", 4), e("e", 4);
                            const Input x = s.input("x", {i, d});
                            s.output("out", x.dtype(), {i, e})(i, e) =
                                sum(j, spelling(sum(d, x(i, d) * x(j, d)), j < i && i - j < 8) * x(j, e));
                          }};
    expect_reference(variant, {});
  }
}

TEST_F(Visibility, TakesTheRangeOfTheKeysIdsOnceForAllTilesOfRows) {
  const Program program = lower(plan_of(specs::find("documents")));
  ASSERT_EQ(program.kernels.size(), 2);
  for_each<Loop>(program.kernels[1].body, [](const Loop& loop) {
    EXPECT_TRUE(names_in(loop.where).contains("document_ids_range")) << to_string(loop.where);
    EXPECT_FALSE(names_in(loop.where).contains("document_ids"));
  });
}

TEST_F(Visibility, StreamsOnlyTheBoxAroundAPatchOfAnImage) {
  const Config config{{{"heads", 1}, {"key_dim", 1}, {"q_len", 256}, {"width", 32}, {"kernel_size", 3}}};
  const Problem problem = Problem::example(specs::find("neighbourhood"), config);
  const Plan plan = plan_of(specs::find("neighbourhood"), config, "tile_rows=16 splits=1");
  int64_t scores = 0;
  for (const TileMap::Tile& tile : map_tiles(plan, problem, sample_inputs(problem, Sampling::Full)).tiles)
    scores += (tile.bottom - tile.top) * (tile.right - tile.left);
  // Each patch of 4 x 4 sees 5 lines of 6 keys, or of 5 at either side of the image.
  EXPECT_EQ(scores, 2 * 16 * 5 * (6 * 6 + 2 * 5));
}

TEST_F(Visibility, SkipsTilesOfOtherDocuments) {
  // A tile that was masked and not skipped would multiply the second document's NaN by 0.
  std::vector<double> ids(64, 1);
  std::fill_n(ids.begin(), 32, 0);
  std::vector<double> values(64, kNaN);
  std::fill_n(values.begin(), 32, 5);
  const Kernel kernel(user_variant("documents"), {}, {Schedule::parse("tile_rows=16 tile_stream=16")});
  const Tensors inputs = {{"q", filled(DType::F32, {1, 32, 1}, 0)},
                          {"k", filled(DType::F32, {1, 64, 1}, 0)},
                          {"v", Tensor::of(DType::F32, {1, 64, 1}, values)},
                          {"q_document", filled(DType::I32, {32}, 0)},
                          {"kv_document", Tensor::of(DType::I64, {64}, ids)}};
  EXPECT_THAT(kernel(inputs).at("out").values(), ::testing::Each(5));
}

}  // namespace
}  // namespace attnc::testing
