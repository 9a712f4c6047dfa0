#include <gmock/gmock.h>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/visibility.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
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
    const Reach found = find_reach(mask, j_, kernel_, kernel_.body);
    return to_string(Exprs{found.begin, found.end, found.rest});
  }

  /// Whether some, and all, of 64 keys from `first` are visible.
  std::string coverage(const Expr& mask, int first) {
    const Expr step = substitute(mask, {{j_, first + tile_axis("key", 64, 64)}});
    const auto [some, all] = find_coverage(step, step, kernel_, kernel_.body);
    return to_string(Exprs{some, all});
  }

  TileKernel kernel_;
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
