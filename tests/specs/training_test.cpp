#include "attnc/runtime/training.h"

#include <cmath>
#include <numeric>

#include "support/calls.h"
#include "support/errors.h"
#include "support/gradients.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

using InputNames = std::vector<std::string>;
using Described = decltype(Config::inputs);

/// A small training step of a shipped spec, on samples.
struct Step {
  Step(std::string_view spec, InputNames wanted, Options options, const Options& sizes,
       Described described = {})
      : wanted(std::move(wanted)), options(std::move(options)), spec(specs::find(spec)) {
    Options all = this->options;
    all.insert(sizes.begin(), sizes.end());
    inputs = sample_inputs(Problem::example(variant(), {all, std::move(described)}), Sampling::Varied);
  }

  Variant variant() const { return with_gradients(spec, wanted); }

  Tensors run(std::string_view schedule = "", int threads = 2) const {
    return run_on_garbage(Kernel(variant(), options, {Schedule::parse(schedule), native_target(), threads}),
                          inputs, {});
  }

  ::testing::AssertionResult is_right(const Tensors& outputs) const {
    return match_reference(Problem::of(variant(), options, inputs), inputs, outputs);
  }

  /// Removes and gives the gradients of the outputs.
  Tensors take_gradients() {
    Tensors gradients;
    for (const auto& [name, tensor] : Tensors(inputs)) {
      if (name.starts_with("grad_")) gradients.insert(inputs.extract(name));
    }
    return gradients;
  }

  InputNames wanted;
  Options options;
  const Variant& spec;
  Tensors inputs;
};

const Options kSmall = {{"batch", 2},    {"heads", 4},  {"kv_heads", 2},
                        {"key_dim", 16}, {"q_len", 37}, {"kv_len", 45}};
const Options kSmallGate = {{"batch", 2}, {"rows", 2},    {"q_len", 11},
                            {"heads", 2}, {"key_dim", 8}, {"model_dim", 16}};

Step causal_step(const Options& more = {}, Described described = {}) {
  Options options = more;
  options.emplace("causal", true);
  return {"sdpa", {"q", "k", "v"}, options, kSmall, std::move(described)};
}

TEST(Training, TheGradientsOfOptionalInputsMatchFiniteDifferences) {
  const Options tiny = {{"dtype", "f64"}, {"batch", 3},   {"heads", 4},
                        {"kv_heads", 2},  {"key_dim", 3}, {"kv_len", 7}};
  const auto check = [&](std::string_view spec, const InputNames& wanted, Options options,
                         const InputNames& given) {
    SCOPED_TRACE(spec);
    Config config{std::move(options)};
    for (const std::string& name : given) config.inputs.try_emplace(name);
    expect_slopes(with_gradients(specs::find(spec), wanted), config);
  };
  const auto with = [&](Options more) {
    more.insert(tiny.begin(), tiny.end());
    return more;
  };
  check("sdpa", {"q", "k", "v", "bias", "alibi_slopes", "sinks", "out_weight", "out_bias"},
        with({{"q_len", 5}, {"softcap", 2.0}, {"window_left", 3}, {"weights", true}, {"dropout", 0.3}}),
        {"mask", "kv_lengths", "grad_out", "grad_lse", "grad_weights", "grad_projected"});
  check("decode", {"q", "k", "v", "sinks"}, tiny, {"kv_lengths", "grad_out", "grad_lse", "grad_statistics"});
  check("varlen", {"q", "k", "v"}, with({{"q_len", 5}, {"causal", true}}), {"grad_out", "grad_lse"});
  check("paged", {"q", "k_pages", "v_pages"}, with({{"q_len", 2}, {"page_size", 3}}), {});
  check("merge", {"parts", "parts_lse"}, {{"dtype", "f64"}, {"rows", 5}}, {"grad_out", "grad_lse"});
  check("prelu", {"x", "alpha"}, {{"dtype", "f64"}, {"batch", 5}, {"channels", 7}}, {});
  check("gate_attention",
        {"query", "qkv_weight", "src_mask", "nonbatched_bias", "gate_weight", "gate_bias", "out_weight",
         "out_bias"},
        kSmallGate, {"grad_out", "grad_lse"});
  check("gate_attention", {"query", "key", "query_weight", "key_weight", "value_weight"}, kSmallGate, {});
}

TEST(Training, ForwardThenBackwardGivesTheBitsOfOneCall) {
  for (const char* schedule : {"softmax=recompute", "softmax=saved"}) {
    SCOPED_TRACE(schedule);
    Step step = causal_step({{"dropout", 0.25}}, {{"kv_lengths", {}}, {"grad_out", {}}, {"grad_lse", {}}});
    const Tensors together = step.run(schedule);
    EXPECT_TRUE(step.is_right(together));
    const Tensors gradients = step.take_gradients();
    const Training training(step.spec, step.wanted, step.options,
                            {Schedule::parse(schedule), native_target()});
    const Tensors results = training.forward(step.inputs);
    EXPECT_EQ(results.contains("saved_weights"), schedule == std::string("softmax=saved"));
    const Tensors apart = training.backward(step.inputs, results, gradients);
    EXPECT_EQ(apart.size(), 3);
    EXPECT_TRUE(same_bits(together, apart));
  }
}

TEST(Training, GradientsCanBeAddedToTheCallersOwn) {
  Step step("varlen", {"q", "v"}, {}, kSmall);
  const Tensors gradients = step.take_gradients();
  const Training training(step.spec, step.wanted, {}, {.target = native_target()});
  const Tensors results = training.forward(step.inputs);
  const Tensors once = training.backward(step.inputs, results, gradients);
  Call call;
  for (const auto& [name, tensor] : once)
    call.outputs.emplace(name, filled(tensor.dtype(), tensor.shape(), 2));
  training.accumulate(step.inputs, results, gradients, call);
  for (const auto& [name, tensor] : once) {
    const std::vector<double> alone = tensor.values();
    const std::vector<double> added = call.outputs.at(name).values();
    for (size_t n = 0; n < alone.size(); ++n)
      ASSERT_NEAR(added[n], alone[n] + 2, tolerance_of(DType::F32)) << name << " at " << n;
  }
}

TEST(Training, EveryScheduleOfTheBackwardPassIsRightAndRepeatsItsBits) {
  const Step step = causal_step({{"window_left", 20}});
  for (const char* schedule :
       {"passes=1 splits=1", "passes=1 splits=3 tile_stream=16 tile_rows=16", "passes=2 splits=2"}) {
    SCOPED_TRACE(schedule);
    const Tensors outputs = step.run(schedule, 5);
    EXPECT_TRUE(step.is_right(outputs));
    EXPECT_TRUE(same_bits(step.run(schedule, 1), outputs));
  }
}

TEST(Training, ScoresFarFromZeroAreComputedAgainExactly) {
  const Step step = causal_step({{"scale", 3333.3}});
  const Tensors outputs = step.run("lanes=rows");
  // Each row puts all its weight on one key, so the values' gradients add up to the outputs'.
  const auto total = [](const Tensor& tensor) {
    const std::vector<double> values = tensor.values();
    return std::reduce(values.begin(), values.end());
  };
  EXPECT_NEAR(total(outputs.at("grad_v")), total(step.inputs.at("grad_out")), 1e-4);
}

TEST(Training, GatedAttentionMatchesTheReferenceInEachFormAndType) {
  for (const char* dtype : {"f32", "bf16"}) {
    const Step merged("gate_attention",
                      {"query", "qkv_weight", "nonbatched_bias", "gate_weight", "gate_bias", "out_weight"},
                      {{"dtype", dtype}}, kSmallGate);
    EXPECT_TRUE(merged.is_right(merged.run())) << dtype;
  }
  const Step separate("gate_attention", {"key", "key_weight", "src_mask"}, {{"dtype", "f16"}}, kSmallGate);
  EXPECT_TRUE(separate.is_right(separate.run()));
}

TEST(Training, PreluTakesTheSlopeOfAlphaAtZero) {
  const Tensors outputs =
      Kernel(with_gradients(specs::find("prelu"), {"x", "alpha"}), {},
             {.target = native_target()})({{"x", Tensor::of(DType::F32, {3}, {-2, 0, 4})},
                                           {"alpha", Tensor::of(DType::F32, {1}, {0.25})},
                                           {"grad_out", Tensor::of(DType::F32, {3}, {1, 2, 3})}});
  EXPECT_EQ(outputs.at("out").values(), std::vector({-0.5, 0.0, 4.0}));
  EXPECT_EQ(outputs.at("grad_x").values(), std::vector({0.25, 0.5, 3.0}));
  EXPECT_EQ(outputs.at("grad_alpha").values(), std::vector({-2.0}));
}

// Dropout.

/// With equal scores, 1 where a weight is kept.
std::vector<double> kept_weights(double share, int64_t seed) {
  constexpr int64_t kLength = 128;
  const Tensor zeros = filled(DType::F32, {2, 2, kLength, 1}, 0);
  const Kernel kernel(specs::find("sdpa"), {{"dropout", share}, {"seed", seed}, {"weights", true}},
                      {.target = native_target()});
  const Tensors outputs = kernel({{"q", zeros}, {"k", zeros}, {"v", zeros}});
  EXPECT_NEAR(outputs.at("lse").values()[0], std::log(kLength), 1e-5);
  std::vector<double> kept = outputs.at("weights").values();
  for (double& weight : kept) {
    EXPECT_TRUE(weight == 0 || std::abs(weight * kLength * (1 - share) - 1) < 1e-5) << weight;
    weight = weight != 0;
  }
  return kept;
}

/// The share of positions at which `a` and `b`, `shift` further on, are both kept.
double overlap_of(const std::vector<double>& a, const std::vector<double>& b, size_t shift) {
  double both = 0;
  for (size_t n = 0; n < a.size(); ++n) both += a[n] * b[(n + shift) % b.size()];
  return both / static_cast<double>(a.size());
}

TEST(Dropout, DropsItsShareIndependentlyAlongEveryAxisAndForEachSeed) {
  // Five standard deviations of a share of 65,536 draws.
  constexpr double kNoise = 0.01;
  const std::vector<double> kept = kept_weights(0.3, 1);
  EXPECT_NEAR(overlap_of(kept, kept, 0), 0.7, kNoise);
  for (const size_t shift : {1, 2, 128, 129, 128 * 128, 2 * 128 * 128})
    EXPECT_NEAR(overlap_of(kept, kept, shift), 0.49, kNoise) << shift;
  EXPECT_NEAR(overlap_of(kept, kept_weights(0.3, 2), 0), 0.49, kNoise);
  EXPECT_EQ(kept, kept_weights(0.3, 1));
}

TEST(Dropout, KeepsAllAtZeroAndNothingAtOne) {
  EXPECT_EQ(std::ranges::count(kept_weights(0, 1), 0.0), 0);
  EXPECT_EQ(std::ranges::count(kept_weights(1, 1), 1.0), 0);
  EXPECT_REFUSED(kept_weights(1.5, 1), "'dropout' must be from 0 to 1");
}

}  // namespace
}  // namespace attnc::testing
