// With 16-bit results, a GPU folds the scale into the exponential and lets the peak trail. These are the
// cases that strain that, on tiles that are large enough for warpgroups where the GPU has them.

#include <limits>
#include <numeric>

#include "support/calls.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

class SixteenBits : public ::testing::TestWithParam<const char*> {
 protected:
  static Tensors inputs_for(std::string_view spec, Options sizes) {
    sizes.insert({{"dtype", GetParam()}, {"batch", 1}, {"heads", 2}, {"kv_heads", 1}, {"key_dim", 128}});
    return small_inputs(spec, std::move(sizes));
  }

  static void expect_right(std::string_view spec, const Options& options, const Tensors& inputs) {
    const Kernel kernel(specs::find(spec), options, {.target = "cuda"});
    EXPECT_TRUE(matches_reference(spec, options, inputs, kernel(inputs)));
  }
};

INSTANTIATE_TEST_SUITE_P(Types, SixteenBits, ::testing::Values("f16", "bf16"));

TEST_P(SixteenBits, AScaleMayBeZeroNegativeTinyOrHuge) {
  const Tensors prefill = inputs_for("sdpa", {{"q_len", 70}, {"kv_len", 200}});
  const Tensors step = inputs_for("decode", {{"kv_len", 700}});
  for (const double scale : {0.0, -0.5, 1e-35, 1.0, 3e9}) {
    SCOPED_TRACE(scale);
    expect_right("sdpa", {{"causal", true}, {"scale", scale}}, prefill);
    expect_right("decode", {{"scale", scale}}, step);
  }
}

TEST_P(SixteenBits, ScoresMayRiseAtEveryStep) {
  Tensors inputs = inputs_for("decode", {{"kv_len", 700}});
  // Over a step, one head's scores rise by less than the peak may trail, and the other's by far more.
  inputs.emplace("alibi_slopes", Tensor::of(DType::F32, {2}, {0.04, 2}));
  expect_right("decode", {}, inputs);
}

TEST_P(SixteenBits, LargeScoresThatF32HoldsExactlyGiveExactWeights) {
  Tensors inputs = inputs_for("sdpa", {{"q_len", 1}, {"kv_len", 200}});
  std::vector<double> bias(200, -6e6);
  std::fill(bias.begin() + 150, bias.end(), -6e6 + 5);
  inputs.emplace("bias", Tensor::of(DType::F32, {200}, bias));
  expect_right("sdpa", {{"scale", 0}, {"weights", true}}, inputs);
}

TEST_P(SixteenBits, AnEmptyRowKeepsTheLowestSink) {
  Tensors inputs = inputs_for("decode", {{"kv_len", 8}});
  inputs.emplace("kv_lengths", indices({0}));
  inputs.emplace("sinks", filled(DType::F32, {2}, std::numeric_limits<float>::lowest()));
  expect_right("decode", {}, inputs);
}

TEST_P(SixteenBits, AFiniteBiasHidesNoKey) {
  Tensors inputs = inputs_for("sdpa", {{"q_len", 3}, {"kv_len", 100}});
  inputs.emplace("bias",
                 Tensor::of(DType::F32, {3, 1}, {-1e9, std::numeric_limits<float>::lowest(), -kInfinity}));
  const Tensor out = Kernel(specs::find("sdpa"), {{"scale", 0}}, {.target = "cuda"})(inputs).at("out");
  const std::vector<double> values = inputs.at("v").slice(3, 0, 1).values();
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / 100;
  const std::vector<double> found = out.slice(1, 0, 1).slice(3, 0, 1).values();
  EXPECT_NEAR(found[0], mean, std::abs(mean) * tolerance_of(out.dtype()));
  EXPECT_EQ(found[1], found[0]);
  EXPECT_EQ(found[2], 0);
}

}  // namespace
}  // namespace attnc::testing
