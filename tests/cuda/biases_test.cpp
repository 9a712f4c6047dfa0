// A bias or a mask travels to shared memory with the keys, if its rows are whole chunks.

#include <gmock/gmock.h>

#include <regex>

#include "attnc/codegen/gradient.h"
#include "attnc/runtime/inspect.h"
#include "support/calls.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

class Biases : public ::testing::Test {
 protected:
  /// With two heads in a group, and counts of keys that end within a chunk.
  static Tensors inputs_for(const Variant& variant, int64_t keys, DType dtype, const Shape& shape) {
    const Options sizes = {{"dtype", "bf16"}, {"batch", 1},  {"heads", 2},    {"kv_heads", 1},
                           {"key_dim", 64},   {"q_len", 70}, {"kv_len", keys}};
    Tensors inputs = sample_inputs(Problem::example(variant, {sizes}), Sampling::Full);
    std::vector<double> bias(Tensor::empty(dtype, shape).size());
    for (size_t n = 0; n < bias.size(); ++n)
      bias[n] = static_cast<int64_t>(n) % keys < keys - 3 ? static_cast<double>(n * 7 % 13) / 4 : kNaN;
    inputs.emplace("bias", Tensor::of(dtype, shape, bias));
    inputs.emplace("kv_lengths", indices({static_cast<double>(keys - 3)}));
    return inputs;
  }

  /// Checks the results, and gives the number of statements that copy the bias.
  static ptrdiff_t run(const Variant& variant, const Tensors& inputs, const Schedule& pins) {
    const Settings settings{.schedule = pins, .target = "cuda"};
    const Problem problem = Problem::of(variant, {}, inputs);
    EXPECT_TRUE(match_reference(problem, inputs, run_on_garbage(Kernel(variant, {}, settings), inputs, {})));
    const std::string tiles = print_tiles(Planner(problem, settings), "describe_boxes");
    const std::regex copy(pins.copies == Copies::Bulk ? R"(copy bias_tile.*\[bulk)" : "copy bias_tile");
    return std::distance(std::sregex_iterator(tiles.begin(), tiles.end(), copy), {});
  }

  const Variant& sdpa = specs::find("sdpa");
  const cuda::Arch arch = *resolve_target("cuda").arch();
};

TEST_F(Biases, AreCopiedAheadInAnyShape) {
  if (!arch.has_warpgroups()) GTEST_SKIP() << "other GPUs may need the room for a second block";
  EXPECT_EQ(run(sdpa, inputs_for(sdpa, 200, DType::F32, {2, 70, 200}), {.copies = Copies::Async}), 1);
  EXPECT_EQ(run(sdpa, inputs_for(sdpa, 200, DType::F16, {200}), {.copies = Copies::Async}), 1);
  EXPECT_EQ(run(sdpa, inputs_for(sdpa, 200, DType::BF16, {2, 70, 200}), {.copies = Copies::Bulk}), 1);
}

TEST_F(Biases, AreBoxesInBothPasses) {
  if (!arch.has_warpgroups()) GTEST_SKIP() << "only sm_90a has bulk copies";
  const Variant trained = with_gradients(sdpa, {"q", "k", "v"});
  EXPECT_EQ(
      run(trained, inputs_for(trained, 200, DType::BF16, {70, 200}), {.passes = 1, .copies = Copies::Bulk}),
      2);
}

TEST_F(Biases, OneKernelServesLengthsOfBothKinds) {
  const Kernel kernel(sdpa, {}, {.target = "cuda"});
  for (const int64_t keys : {200, 201, 208}) {
    const Tensors inputs = inputs_for(sdpa, keys, DType::BF16, {70, keys});
    EXPECT_TRUE(matches_reference("sdpa", {}, inputs, run_on_garbage(kernel, inputs, {}))) << keys;
  }
}

}  // namespace
}  // namespace attnc::testing
