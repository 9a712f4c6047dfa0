// attnc's kernels with roles and bulk copies, in several interleavings of their warps and blocks.

#include <cmath>
#include <cstdlib>

#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/cuda/memory.h"
#include "harness.h"
#include "support/calls.h"
#include "support/wide_draws.h"

namespace gpusim::tests {
namespace {

using attnc::Kernel;
using attnc::Tensors;

struct Interleaved {
  Tensors outputs;
  std::vector<nlohmann::json> launches;

  Interleaved(const Kernel& kernel, const Tensors& inputs, uint64_t order) {
    setenv("GPUSIM_SEED", std::to_string(order).c_str(), 1);
    launches = count(
        [&] { outputs = attnc::cuda::download(kernel(attnc::cuda::upload(inputs, attnc::Device{Sm90}))); });
    unsetenv("GPUSIM_SEED");
  }

  uint64_t total(const char* counter) const {
    uint64_t sum = 0;
    for (const nlohmann::json& launch : launches) sum += launch["total"][counter].get<uint64_t>();
    return sum;
  }
};

/// The CPU's kernels are held to the reference elsewhere, and are quick enough to give every element.
void expect_like_the_cpu(const Tensors& found, const Kernel& on_cpu, const Tensors& inputs,
                         bool has_fp8_weights = false) {
  const Tensors wanted = on_cpu(inputs);
  const double tolerance =
      has_fp8_weights ? attnc::kFp8WeightError : attnc::tolerance_of(wanted.at("out").dtype());
  for (const auto& [name, tensor] : wanted) {
    const std::vector<double> right = tensor.values();
    const std::vector<double> ours = found.at(name).values();
    double size = 1e-3;
    for (const double value : right) size = std::isfinite(value) ? std::max(size, std::abs(value)) : size;
    for (size_t n = 0; n < right.size(); ++n)
      ASSERT_TRUE(ours[n] == right[n] || std::abs(ours[n] - right[n]) <= tolerance * size)
          << name << "[" << n << "] is " << ours[n] << " for " << right[n];
  }
}

struct Roles : testing::Test {
  ScopedContext context{Sm90};
};

TEST_F(Roles, WideDrawsAreRightAndHaveTheSameBitsInAnyOrder) {
  attnc::testing::for_each_seed(28, [](uint64_t seed) {
    const attnc::testing::WideDraw draw(seed);
    const Kernel kernel = draw.kernel();
    const Interleaved first(kernel, draw.inputs, 1 + seed);
    const bool has_fp8_weights = draw.schedule.fp8_weights.has_value();
    expect_like_the_cpu(first.outputs, Kernel(draw.variant, draw.options), draw.inputs, has_fp8_weights);
    EXPECT_GT(first.total("bulk_loads"), 0);
    EXPECT_EQ(first.total("fp8_mma") > 0, draw.is_fp8);
    EXPECT_EQ(first.total("fp8_mma") == first.total("mma"), has_fp8_weights);
    EXPECT_TRUE(
        attnc::testing::same_bits(Interleaved(kernel, draw.inputs, 1000 + seed).outputs, first.outputs));
  });
}

TEST_F(Roles, NothingPastALengthReachesAResultOrAGradient) {
  const attnc::Variant variant = attnc::with_gradients(attnc::specs::find("sdpa"), {"q", "k", "v"});
  const attnc::Options sizes = {{"dtype", "bf16"}, {"batch", 2},   {"heads", 1},
                                {"key_dim", 64},   {"q_len", 130}, {"kv_len", 300}};
  Tensors inputs = sample_inputs(attnc::Problem::example(variant, {sizes}), attnc::Sampling::Full);
  inputs.emplace("kv_lengths", attnc::testing::indices({150, 0}));
  for (const char* name : {"k", "v"}) {
    const attnc::Tensor unused = inputs.at(name).slice(2, 150, 300);
    attnc::copy_elements(attnc::testing::filled(unused.dtype(), unused.shape(), attnc::testing::kNaN),
                         unused);
  }
  const attnc::Schedule one_sweep = {.passes = 1, .copies = attnc::Copies::Bulk};
  const Interleaved run(Kernel(variant, {{"causal", true}}, {.schedule = one_sweep, .target = "cuda"}),
                        inputs, 1);
  EXPECT_GT(run.total("bulk_stores"), 0);
  expect_like_the_cpu(run.outputs, Kernel(variant, {{"causal", true}}), inputs);
}

TEST_F(Roles, BothDotsAreFp8WithFp8Weights) {
  const attnc::Variant& sdpa = attnc::specs::find("sdpa");
  const attnc::Options sizes = {
      {"dtype", "fp8"}, {"heads", 1}, {"key_dim", 128}, {"q_len", 100}, {"kv_len", 300}};
  const Tensors inputs = sample_inputs(attnc::Problem::example(sdpa, {sizes}), attnc::Sampling::Full);
  const attnc::Schedule pins = {.copies = attnc::Copies::Bulk, .fp8_weights = true};
  const Interleaved run(Kernel(sdpa, {}, {.schedule = pins, .target = "cuda"}), inputs, 1);
  EXPECT_GT(run.total("fp8_mma"), 0);
  EXPECT_EQ(run.total("fp8_mma"), run.total("mma"));
  expect_like_the_cpu(run.outputs, Kernel(sdpa), inputs, true);
}

TEST_F(Roles, FillTheSameRingsChunkByChunkWhereNoBoxFits) {
  const attnc::Variant& paged = attnc::specs::find("paged");
  const attnc::Options sizes = {{"dtype", "f16"}, {"batch", 1},     {"heads", 7},  {"kv_heads", 1},
                                {"key_dim", 64},  {"page_size", 3}, {"q_len", 40}, {"kv_len", 400}};
  const Tensors inputs = sample_inputs(attnc::Problem::example(paged, {sizes}), attnc::Sampling::Full);
  const Interleaved run(Kernel(paged, {}, {.schedule = {.copies = attnc::Copies::Bulk}, .target = "cuda"}),
                        inputs, 1);
  EXPECT_EQ(run.total("bulk_loads"), 0);
  EXPECT_THAT(nlohmann::json(run.launches).dump(), testing::HasSubstr("cp.async.mbarrier.arrive"));
  expect_like_the_cpu(run.outputs, Kernel(paged), inputs);
}

}  // namespace
}  // namespace gpusim::tests
