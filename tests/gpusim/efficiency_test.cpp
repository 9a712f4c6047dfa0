// What attnc's own kernels do, as the interpreter counts it. The tests print the figures that they check.

#include <fmt/core.h>

#include "attnc/runtime/cuda/memory.h"
#include "attnc/specs/catalogue.h"
#include "harness.h"
#include "support/kernels.h"

namespace gpusim::tests {
namespace {

using attnc::Options;
using attnc::Tensors;

struct Counted {
  Tensors inputs;
  /// The attention kernel comes first, and then the merge, if there is one.
  std::vector<nlohmann::json> launches;
};

Counted count_call(const std::string& spec, const Options& options, Options sizes,
                   const attnc::Schedule& schedule = {}) {
  const attnc::Variant& variant = attnc::specs::find(spec);
  sizes.insert(options.begin(), options.end());
  const auto problem = attnc::Problem::example(variant, {sizes});
  Counted counted{sample_inputs(problem, attnc::Sampling::Full)};
  const attnc::Kernel kernel(variant, options, {.schedule = schedule, .target = "cuda"});
  const Tensors on_device = attnc::cuda::upload(counted.inputs, attnc::Device{Sm80});
  Tensors outputs;
  counted.launches = count([&] { outputs = kernel(on_device); });
  EXPECT_TRUE(
      attnc::testing::match_reference(problem, counted.inputs, attnc::cuda::download(outputs), 1 << 18));
  return counted;
}

double instructions_per_mma(const nlohmann::json& counts) {
  return counts["instructions"].get<double>() / counts["mma"].get<double>();
}

struct DefaultSchedule : SimulatorTest, testing::WithParamInterface<std::tuple<std::string, int>> {
  Options with_types(Options sizes) const {
    sizes.insert({{"dtype", std::get<0>(GetParam())}, {"key_dim", std::get<1>(GetParam())}});
    return sizes;
  }
};

TEST_P(DefaultSchedule, PrefillHasNoBankConflictsInItsMainLoop) {
  const Options sizes =
      with_types({{"batch", 1}, {"heads", 2}, {"kv_heads", 2}, {"q_len", 512}, {"kv_len", 512}});
  const nlohmann::json launch = count_call("sdpa", {{"causal", true}}, sizes).launches.at(0);
  EXPECT_GT(launch["main_loop"]["mma"], 0);
  EXPECT_EQ(launch["main_loop"]["bank_conflicts"], 0);
  fmt::print("bank conflicts outside the main loop: {}\n", launch["total"]["bank_conflicts"].get<int>());
}

TEST_P(DefaultSchedule, DecodeReadsTheCacheOnceWithoutBankConflicts) {
  const auto [inputs, launches] =
      count_call("decode", {}, with_types({{"batch", 1}, {"heads", 8}, {"kv_heads", 2}, {"kv_len", 8192}}));
  EXPECT_GT(launches.at(0)["main_loop"]["sectors_read"], 0);
  EXPECT_EQ(launches.at(0)["main_loop"]["bank_conflicts"], 0);
  double moved = 0;
  for (const nlohmann::json& launch : launches) {
    moved += 32 * (launch["total"]["sectors_read"].get<double>() +
                   launch["total"]["sectors_written"].get<double>());
  }
  const double ratio = moved / (2 * (inputs.at("k").size() + inputs.at("v").size()));
  EXPECT_GE(ratio, 1);
  EXPECT_LE(ratio, 1.05);
  fmt::print("bytes read and written, over those of K and V: {:.4f}\n", ratio);
}

INSTANTIATE_TEST_SUITE_P(Halves, DefaultSchedule,
                         testing::Combine(testing::Values("f16", "bf16"), testing::Values(64, 128)));

using Prefill = SimulatorTest;

TEST_F(Prefill, TakesNoMoreInstructionsPerMmaThanTriton) {
  constexpr int kLength = 1024;
  const Options sizes = {{"dtype", "f16"}, {"batch", 1},       {"heads", 1},       {"kv_heads", 1},
                         {"key_dim", 128}, {"q_len", kLength}, {"kv_len", kLength}};
  const Counted counted = count_call("sdpa", {{"causal", true}}, sizes,
                                     {.tile_rows = 128, .tile_stream = 64, .warps = 4, .splits = 1});
  const nlohmann::json& ours = counted.launches.at(0);
  const Buffer zeros(std::vector<uint16_t>(kLength * 128));
  const Pointer in = zeros.pointer, out = Buffer<uint16_t>(zeros.size).pointer;
  const nlohmann::json triton = count([&] { run_triton_attention(in, in, in, out, 1, kLength, 1); }).at(0);

  // Idle products would flatter the ratio.
  EXPECT_LE(ours["total"]["mma"], triton["total"]["mma"]);
  // Main loops do not compare, since Triton's leaves the masked steps to another.
  EXPECT_LE(instructions_per_mma(ours["total"]), instructions_per_mma(triton["total"]));
  for (const char* part : {"total", "main_loop"}) {
    fmt::print("instructions per mma, {}: {:.3f}, and Triton's {:.3f}\n", part,
               instructions_per_mma(ours[part]), instructions_per_mma(triton[part]));
  }
}

}  // namespace
}  // namespace gpusim::tests
