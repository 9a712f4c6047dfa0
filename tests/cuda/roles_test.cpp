#include "support/calls.h"
#include "support/wide_draws.h"

namespace attnc::testing {
namespace {

/// The draws are shared out, so that a machine with a GPU can run them side by side.
class WideDraws : public ::testing::TestWithParam<int> {};

TEST_P(WideDraws, MatchTheReferenceWithTheSameBitsTwice) {
  if (!resolve_target("cuda").arch()->has_warpgroups()) GTEST_SKIP() << "only sm_90a has bulk copies";
  const WideDraw draw(GetParam());
  const Kernel kernel = draw.kernel();
  const Tensors outputs = run_on_garbage(kernel, draw.inputs, {});
  EXPECT_TRUE(match_reference(draw.problem, draw.inputs, outputs, kCheckSteps, draw.schedule));
  EXPECT_TRUE(same_bits(run_on_garbage(kernel, draw.inputs, {}), outputs));
}

INSTANTIATE_TEST_SUITE_P(Roles, WideDraws, ::testing::Range(0, 28));

class Hopper : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!resolve_target("cuda").arch()->has_warpgroups()) GTEST_SKIP() << "only sm_90a has bulk copies";
  }

  const Variant& sdpa = specs::find("sdpa");
  const Options sizes = {{"dtype", "bf16"}, {"batch", 1},  {"heads", 2},   {"kv_heads", 1},
                         {"key_dim", 64},   {"q_len", 70}, {"kv_len", 272}};
};

TEST_F(Hopper, OneSweepFollowsATableOfTheMasksRanges) {
  const Variant trained = with_gradients(sdpa, {"q", "k", "v"});
  Tensors inputs = sample_inputs(Problem::example(trained, {sizes}), Sampling::Full);
  std::vector<double> is_kept(272);
  std::fill(is_kept.begin() + 140, is_kept.end(), 1);
  inputs.emplace("mask", Tensor::of(DType::Bool, {272}, is_kept));
  const Kernel kernel(trained, {}, {.schedule = {.passes = 1, .copies = Copies::Bulk}, .target = "cuda"});
  EXPECT_TRUE(match_reference(Problem::of(trained, {}, inputs), inputs, run_on_garbage(kernel, inputs, {})));
}

TEST_F(Hopper, ConsumersComputeAnOperandOnlyWhenAllHaveReadTheLast) {
  const std::pair<const char*, Config> cases[] = {
      {"rotary_attention", {sizes}},
      {"paged", {sizes, {{"k_pages", {DType::F8}}, {"v_pages", {DType::F8}}}}}};
  for (const auto& [name, config] : cases) {
    const Variant& variant = specs::find(name);
    const Tensors inputs = sample_inputs(Problem::example(variant, config), Sampling::Full);
    const Kernel kernel(variant, {}, {.schedule = {.splits = 1, .copies = Copies::Bulk}, .target = "cuda"});
    EXPECT_TRUE(match_reference(Problem::of(variant, {}, inputs), inputs, run_on_garbage(kernel, inputs, {})))
        << name;
  }
}

/// Beside a weight of 1, each of the others is too small for fp8, and yet they hold a third of the row's sum.
TEST_F(Hopper, Fp8WeightsKeepALongTailOfSmallOnes) {
  constexpr int64_t kKeys = 2048;
  Tensors inputs = small_inputs(
      "sdpa",
      {{"dtype", "fp8"}, {"heads", 1}, {"kv_heads", 1}, {"key_dim", 64}, {"q_len", 65}, {"kv_len", kKeys}});
  std::vector<double> bias(kKeys, -8.3);
  bias.back() = 0;
  inputs.emplace("bias", Tensor::of(DType::F32, {kKeys}, bias));
  inputs.at("v") = filled(DType::F8, inputs.at("v").shape(), 1);
  const Schedule pins = {.splits = 1, .copies = Copies::Bulk, .fp8_weights = true};
  const Kernel kernel(sdpa, {{"scale", 0}}, {.schedule = pins, .target = "cuda"});
  for (const double mean : run_on_garbage(kernel, inputs, {}).at("out").values()) ASSERT_NEAR(mean, 1, 0.01);
}

}  // namespace
}  // namespace attnc::testing
