// attnc's kernels for Hopper, whose dots are wgmma.

#include "attnc/runtime/cuda/memory.h"
#include "attnc/specs/catalogue.h"
#include "harness.h"
#include "support/kernels.h"

namespace gpusim::tests {
namespace {

struct HopperCase {
  const char* name;
  const char* spec;
  attnc::Options options;
  attnc::Options sizes;
  const char* schedule;
  decltype(attnc::Config::inputs) inputs;
};

void PrintTo(const HopperCase& each, std::ostream* out) { *out << each.name; }

std::vector<HopperCase> hopper_cases() {
  using attnc::DType;
  return {
      {"width_64", "sdpa", {}, {{"key_dim", 64}}, "stages=2"},
      {"width_80_split", "sdpa", {}, {{"key_dim", 80}}, "splits=2"},
      {"width_96_causal", "sdpa", {{"causal", true}}, {{"key_dim", 96}, {"dtype", "bf16"}}, "stages=3"},
      {"width_128_causal", "sdpa", {{"causal", true}}, {{"key_dim", 128}}, "stages=2"},
      {"window", "sdpa", {{"causal", true}, {"window_left", 200}}, {{"key_dim", 64}}, "stages=3"},
      {"varlen", "varlen", {{"causal", true}}, {{"key_dim", 64}, {"batch", 3}}, ""},
      {"fp8_pages",
       "paged",
       {{"causal", true}},
       {{"key_dim", 128}, {"batch", 2}},
       "",
       {{"k_pages", {DType::F8}}, {"v_pages", {DType::F8}}}},
      {"projection", "sdpa", {}, {{"key_dim", 64}}, "", {{"out_weight", {}}}},
  };
}

struct Hopper : testing::TestWithParam<HopperCase> {
  ScopedContext context{Sm90};
};

TEST_P(Hopper, MatchesTheReference) {
  const HopperCase& each = GetParam();
  attnc::Options sizes = each.sizes;
  sizes.insert(each.options.begin(), each.options.end());
  // The stream outlasts the stages, and both lengths end inside a tile.
  sizes.insert({{"dtype", "f16"}, {"heads", 2}, {"kv_heads", 1}, {"q_len", 150}, {"kv_len", 600}});
  const attnc::Variant& variant = attnc::specs::find(each.spec);
  const auto problem = attnc::Problem::example(variant, {sizes, each.inputs});
  const attnc::Tensors inputs = sample_inputs(problem, attnc::Sampling::Varied);
  const attnc::Schedule schedule = attnc::Schedule::parse(each.schedule).over({.splits = 1});
  const attnc::Kernel kernel(variant, each.options, {.schedule = schedule, .target = "cuda"});

  attnc::Tensors outputs;
  const std::vector<nlohmann::json> launches =
      count([&] { outputs = kernel(attnc::cuda::upload(inputs, attnc::Device{Sm90})); });
  EXPECT_TRUE(attnc::testing::match_reference(problem, inputs, attnc::cuda::download(outputs), 1 << 22));
  EXPECT_THAT(nlohmann::json(launches).dump(), testing::HasSubstr("wgmma.mma_async"));
}

INSTANTIATE_TEST_SUITE_P(Kernels, Hopper, testing::ValuesIn(hopper_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gpusim::tests
