// Cases whose answers are worked out by hand, so they hold the specs to account and not just the compiler.

#include <numbers>

#include "attnc/specs/catalogue.h"
#include "support/errors.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

constexpr double kLn2 = std::numbers::ln2;
constexpr double kLowest = std::numeric_limits<float>::lowest();

Tensor f32(const Shape& shape, const std::vector<double>& values) {
  return Tensor::of(DType::F32, shape, values);
}
Tensor i32(const Shape& shape, const std::vector<double>& values) {
  return Tensor::of(DType::I32, shape, values);
}
Tensor zeros(const Shape& shape) { return filled(DType::F32, shape, 0); }

/// Three queries and four keys whose scores are all 0, so that a row is the mean of the values that it sees.
Tensors level(Tensors more = {}) {
  more.insert({{"q", zeros({3, 1})}, {"k", zeros({4, 1})}, {"v", f32({4, 1}, {1, 2, 4, 8})}});
  return more;
}

void expect_near(const Tensor& tensor, const std::vector<double>& wanted) {
  const std::vector<double> found = tensor.values();
  ASSERT_EQ(found.size(), wanted.size());
  for (size_t n = 0; n < found.size(); ++n) {
    if (found[n] == wanted[n]) continue;
    EXPECT_NEAR(found[n], wanted[n], std::isinf(wanted[n]) ? 0 : 2e-6 * std::max(std::abs(wanted[n]), 1.0))
        << "at " << n;
  }
}

class Behaviour : public ::testing::TestWithParam<const char*> {
 protected:
  static Tensors run(std::string_view spec, const Tensors& inputs, const Options& options = {}) {
    return run_on_garbage(Kernel(specs::find(spec), options, {Schedule::parse(GetParam()), native_target()}),
                          inputs, {});
  }

  static Tensor attend(const Options& options) { return run("sdpa", level(), options).at("out"); }
};

INSTANTIATE_TEST_SUITE_P(Schedules, Behaviour,
                         ::testing::Values("lanes=rows splits=1", "lanes=width tile_stream=1 splits=7"));

TEST_P(Behaviour, TheLastQueryMeetsTheLastKey) {
  expect_near(attend({{"causal", true}}), {1.5, 7.0 / 3, 3.75});
}

TEST_P(Behaviour, ARowThatSeesNothingIsZero) {
  const Tensors outputs = run("sdpa", level(), {{"causal", true}, {"q_offset", -1}, {"weights", true}});
  expect_near(outputs.at("out"), {0, 1, 1.5});
  expect_near(outputs.at("lse"), {-kInfinity, 0, kLn2});
  expect_near(outputs.at("weights"), {0, 0, 0, 0, 1, 0, 0, 0, 0.5, 0.5, 0, 0});
}

TEST_P(Behaviour, OnlyAnInfiniteBiasHidesAKey) {
  constexpr double kNever = -kInfinity;
  const Tensor bias =
      f32({3, 4}, {kNever, kNever, kNever, kNever, kLowest, kLowest, kNever, kNever, kLowest, 0, kNever, 0});
  const Tensors outputs = run("sdpa", level({{"bias", bias}}), {{"weights", true}});
  expect_near(outputs.at("out"), {0, 1.5, 5});
  expect_near(outputs.at("lse"), {-kInfinity, kLowest, kLn2});
  expect_near(outputs.at("weights"), {0, 0, 0, 0, 0.5, 0.5, 0, 0, 0, 0.5, 0, 0.5});
}

TEST_P(Behaviour, AMaskHidesANaNScore) {
  const Tensor mask = Tensor::of(DType::Bool, {4}, {1, 0, 1, 0});
  const Tensors inputs = level({{"mask", mask}, {"k", f32({4, 1}, {0, kNaN, 0, kInfinity})}});
  expect_near(run("sdpa", inputs).at("out"), {2.5, 2.5, 2.5});
}

TEST_P(Behaviour, WindowsCountFromTheQueryAndMayBeOffOrHuge) {
  const auto window = [](int64_t left, int64_t right, int64_t offset) {
    return attend({{"window_left", left}, {"window_right", right}, {"q_offset", offset}});
  };
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  expect_near(window(0, 0, 1), {2, 4, 8});
  expect_near(window(1, 0, 0), {1, 1.5, 3});
  expect_near(window(0, -1, 1), {14.0 / 3, 6, 8});
  for (const int64_t offset : {-kMaxElements, int64_t{0}, kMaxElements}) {
    expect_near(window(-1, -1, offset), {3.75, 3.75, 3.75});
    expect_near(window(kHuge, kHuge, offset), {3.75, 3.75, 3.75});
  }
  expect_near(window(kMaxElements - 1, 0, kMaxElements), {14.0 / 3, 6, 8});
  expect_near(window(0, kMaxElements, -kMaxElements), {1, 1.5, 7.0 / 3});
  expect_near(window(5, 5, kMaxElements), {0, 0, 0});
}

TEST_P(Behaviour, ASoftcapOfZeroIsNone) {
  const Tensors inputs = {{"q", f32({1, 1}, {50})}, {"k", f32({1, 1}, {2})}, {"v", zeros({1, 1})}};
  expect_near(run("sdpa", inputs, {{"softcap", 0.0}}).at("lse"), {100});
  expect_near(run("sdpa", inputs, {{"softcap", 100.0}}).at("lse"), {100 * std::tanh(1.0)});
}

TEST_P(Behaviour, AlibiFallsWithTheDistanceEitherWay) {
  // Each step away from the query halves a weight.
  expect_near(run("sdpa", level({{"alibi_slopes", f32({1}, {kLn2})}})).at("out"),
              {6.5 / 2.25, 9.25 / 2.25, 10.625 / 1.875});
}

TEST_P(Behaviour, ASinkCountsOnceAndSlotsPastTheLengthNever) {
  const Tensor cache = f32({2, 1, 4, 1}, {1, 2, 3, kNaN, kNaN, kNaN, kNaN, kNaN});
  Tensors inputs = {{"q", zeros({2, 1, 1})}, {"k", cache}, {"v", cache}, {"kv_lengths", i32({2}, {3, 0})}};
  expect_near(run("decode", inputs).at("statistics"), {0, 3, -kInfinity, 0});

  inputs.emplace("sinks", f32({1}, {kLn2}));
  const Tensors outputs = run("decode", inputs);
  expect_near(outputs.at("out"), {6.0 / 5, 0});
  expect_near(outputs.at("lse"), {std::log(5.0), kLn2});
  expect_near(outputs.at("statistics"), {kLn2, 2.5, kLn2, 1});
}

TEST_P(Behaviour, RowsPastTheLastOffsetArePadding) {
  const Tensor keys = f32({4, 1, 1}, {1, 3, 8, kNaN});
  const Tensors outputs = run("varlen", {{"q", f32({5, 1, 1}, {0, 0, 0, kNaN, kNaN})},
                                         {"k", keys},
                                         {"v", keys},
                                         {"q_offsets", i32({4}, {0, 1, 2, 3})},
                                         {"kv_offsets", i32({4}, {0, 2, 2, 3})}});
  expect_near(outputs.at("out"), {2, 0, 8, 0, 0});
  expect_near(outputs.at("lse"), {kLn2, -kInfinity, 0, -kInfinity, -kInfinity});
}

TEST_P(Behaviour, PagesThatNoQuerySeesAreNeverFollowed) {
  // Seven keys in pages of two, of which the window reaches the last two. Page 0 belongs to someone else.
  const Tensor pages = f32({3, 2, 1, 1}, {kNaN, kNaN, 6, kNaN, kNaN, 2});
  const Tensors inputs = {{"q", zeros({1, 1, 1})},
                          {"q_offsets", i32({2}, {0, 1})},
                          {"k_pages", pages},
                          {"v_pages", pages},
                          {"kv_lengths", i32({1}, {7})},
                          {"page_table", i32({1, 5}, {-1, 1 << 30, 2, 1, -7})}};
  expect_near(run("paged", inputs, {{"window_left", 1}}).at("out"), {4});
  EXPECT_REFUSED(run("paged", inputs, {{"window_left", 3}}), "page_table", "1073741824");
}

TEST_P(Behaviour, MergeIgnoresWhatAnEmptyPartHolds) {
  const Tensors outputs =
      run("merge", {{"parts", f32({3, 2, 1}, {3, kNaN, kNaN, kInfinity, 6, kNaN})},
                    {"parts_lse", f32({3, 2}, {0, -kInfinity, -kInfinity, -kInfinity, kLn2, -kInfinity})}});
  expect_near(outputs.at("out"), {5, 0});
  expect_near(outputs.at("lse"), {std::log(3.0), -kInfinity});
}

TEST(BatchInvariance, GivesASequenceTheSameBitsAloneAndInCompany) {
  const Variant& varlen = specs::find("varlen");
  const Options sizes = {{"heads", 4}, {"kv_heads", 2}, {"key_dim", 24}, {"total_q", 43}, {"total_kv", 2900}};
  Tensors batch = sample_inputs(Problem::example(varlen, {sizes}), Sampling::Full);
  const Shape queries = {0, 2, 42, 43};
  const Shape keys = {0, 1500, 1700, 2900};
  batch.at("q_offsets") = i32({4}, {queries.begin(), queries.end()});
  batch.at("kv_offsets") = i32({4}, {keys.begin(), keys.end()});
  const Kernel kernel(varlen, {{"causal", true}}, {{.batch_invariant = true}, native_target()});
  const Tensor together = kernel(batch).at("out");

  for (size_t b = 0; b < 3; ++b) {
    const auto own = [b](const Tensor& packed, const Shape& at) { return packed.slice(0, at[b], at[b + 1]); };
    const auto offsets = [b](const Shape& at) {
      return i32({2}, {0, static_cast<double>(at[b + 1] - at[b])});
    };
    const Tensors alone = {{"q", own(batch.at("q"), queries)},
                           {"k", own(batch.at("k"), keys)},
                           {"v", own(batch.at("v"), keys)},
                           {"q_offsets", offsets(queries)},
                           {"kv_offsets", offsets(keys)}};
    EXPECT_EQ(kernel(alone).at("out").values(), own(together, queries).values()) << "sequence " << b;
  }
}

}  // namespace
}  // namespace attnc::testing
