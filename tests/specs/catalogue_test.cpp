// The variants that are written on the building blocks. The Python tests hold them to PyTorch.

#include "support/calls.h"
#include "support/errors.h"
#include "support/gradients.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

Options small_sizes(std::string_view spec) {
  Options sizes = {{"heads", 2}, {"key_dim", 16}, {"batch", 2}, {"kv_len", 48}};
  if (spec != "mla" && spec != "tree_attention") sizes["q_len"] = 48;
  if (spec == "block_sparse") sizes["q_len"] = sizes["kv_len"] = 80;
  if (spec == "mla") sizes["value_dim"] = 12;
  return sizes;
}

class Catalogued : public ::testing::TestWithParam<std::string> {};

TEST_P(Catalogued, HasBackwardKernelsThatMatchTheReference) {
  expect_reference(with_all_gradients(specs::find(GetParam())), {.target = native_target()},
                   small_sizes(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(All, Catalogued,
                         ::testing::Values("sigmoid_attention", "differential_attention", "mla",
                                           "rotary_attention", "t5_attention", "prefix_lm", "documents",
                                           "neighbourhood", "block_sparse", "tree_attention"),
                         [](const auto& test) { return test.param; });

TEST(Catalogue, ABackwardPassTakesMixedLanesOnEitherSideOfFewRows) {
  for (const int64_t keys : {9, 40}) {
    expect_reference(with_gradients(specs::find("sdpa"), {"q", "k", "v"}),
                     {{.lanes = Lanes::Mixed, .splits = 1, .passes = 1}, native_target()},
                     {{"heads", 1}, {"key_dim", 16}, {"q_len", 20}, {"kv_len", keys}});
  }
}

TEST(Catalogue, SigmoidAndDifferentialAttentionAreOneStageEach) {
  for (const char* spec : {"sigmoid_attention", "differential_attention"}) {
    const Planner planner(Problem::example(specs::find(spec), {{{"causal", true}}}),
                          {.target = native_target()});
    EXPECT_EQ(planner.plan().pipeline.stages.size(), 1) << spec;
  }
}

Tensors append_inputs(DType pages, const std::vector<double>& values, const std::vector<double>& slots) {
  const Tensor fresh = Tensor::of(DType::F32, {std::ssize(slots), 1, 2}, values);
  Tensors inputs = {{"k", fresh},
                    {"v", fresh},
                    {"slots", indices(slots)},
                    {"k_pages", filled(pages, {2, 2, 1, 2}, 9)},
                    {"v_pages", filled(pages, {2, 2, 1, 2}, 9)}};
  if (size_of(pages) == 1)
    inputs.insert({{"k_scale", filled(DType::F32, {}, 0.5)}, {"v_scale", filled(DType::F32, {}, 1)}});
  return inputs;
}

TEST(PagedAppend, WritesInPlaceRoundsToEvenSaturatesAndSkipsSlotMinusOne) {
  const Kernel append(specs::find("paged_append"), {}, {.target = native_target()});
  const Tensors inputs = append_inputs(DType::I8, {1.25, 1.75, 5, 5, 1e3, -1e3}, {3, -1, 0});
  EXPECT_EQ(append(inputs).at("next_k_pages").data(), inputs.at("k_pages").data());
  EXPECT_EQ(inputs.at("k_pages").values(), (std::vector<double>{127, -128, 9, 9, 9, 9, 2, 4}));

  const Tensors fp8 = append_inputs(DType::F8, {17, 0.002, 5, 5, 1e3, -1e3}, {3, -1, 0});
  append(fp8);
  EXPECT_EQ(fp8.at("v_pages").values(), (std::vector<double>{448, -448, 9, 9, 9, 9, 16, 0x1p-9}));
}

TEST(PagedAppend, FitsAScaleToEachRow) {
  const Variant& variant = specs::find("paged_append");
  const Problem problem = Problem::example(
      variant, {{{"fit_scales", true}, {"tokens", 9}}, {{"k_pages", {DType::I8}}, {"v_pages", {DType::F8}}}});
  const Tensors inputs = sample_inputs(problem, Sampling::Varied);
  const Kernel append(variant, {{"fit_scales", true}}, {.target = native_target()});
  EXPECT_TRUE(match_reference(problem, inputs, run_on_garbage(append, spare_inputs(problem, inputs), {})));
}

TEST(PagedAppend, PacksTwoRoundedAndSaturatedNibblesIntoEachByte) {
  std::vector<double> values = {0.25, -0.5, 0.75, 1.25, 1e3, -1e3};
  values.resize(32);
  const Tensor fresh = Tensor::of(DType::F32, {1, 1, 32}, values);
  const Tensor scale = filled(DType::F32, {}, 0.5);
  const Tensors inputs = {{"k", fresh},
                          {"v", fresh},
                          {"slots", indices({0})},
                          {"k_scale", scale},
                          {"v_scale", scale},
                          {"k_pages", filled(DType::I8, {1, 1, 1, 16}, 9)},
                          {"v_pages", filled(DType::I8, {1, 1, 1, 16}, 9)}};
  Kernel(specs::find("paged_append"), {{"page_bits", 4}}, {.target = native_target()})(inputs);
  // 0 and -1, 2 and 2, 7 and -8.
  EXPECT_EQ(inputs.at("v_pages").slice(3, 0, 4).values(), (std::vector<double>{-16, 34, -121, 0}));
}

TEST(PagedAppend, FitsAScaleToEachBlockOfNibbles) {
  const Variant& variant = specs::find("paged_append");
  const Options options = {{"fit_scales", true}, {"page_bits", 4}};
  const Problem problem =
      Problem::example(variant, {{{"fit_scales", true}, {"page_bits", 4}, {"dtype", "bf16"}, {"tokens", 9}}});
  const Tensors inputs = sample_inputs(problem, Sampling::Varied);
  const Kernel append(variant, options, {.target = native_target()});
  EXPECT_TRUE(match_reference(problem, inputs, run_on_garbage(append, spare_inputs(problem, inputs), {})));
}

TEST(Paged, ReadsTheLowNibbleFirstAndLearnsTheValuesWidthFromItsPages) {
  std::vector<double> bytes = {-121, 34};
  bytes.resize(32, -16);
  const Tensors inputs = {{"q", filled(DType::F32, {1, 1, 32}, 1)},
                          {"q_offsets", indices({0, 1})},
                          {"kv_lengths", indices({1})},
                          {"page_table", filled(DType::I32, {1, 1}, 0)},
                          {"k_pages", filled(DType::I8, {1, 1, 1, 16}, 0)},
                          {"k_scale", filled(DType::F32, {}, 1)},
                          {"v_pages", Tensor::of(DType::I8, {1, 1, 1, 32}, bytes)},
                          {"v_scale", Tensor::of(DType::F32, {1, 1, 1, 2}, {2, 10})}};
  const Tensor out =
      Kernel(specs::find("paged"), {{"page_bits", 4}}, {.target = native_target()})(inputs).at("out");
  EXPECT_EQ(out.slice(2, 0, 4).values(), (std::vector<double>{14, -16, 4, 4}));
  EXPECT_EQ(out.slice(2, 62, 64).values(), (std::vector<double>{0, -10}));

  const auto with_value_dim = [&](int width) {
    return Problem::of(specs::find("paged"), {{"page_bits", 4}, {"value_dim", width}}, inputs);
  };
  EXPECT_EQ(with_value_dim(64).symbols,
            Problem::of(specs::find("paged"), {{"page_bits", 4}}, inputs).symbols);
  EXPECT_REFUSED(with_value_dim(32), "'value_dim' must be twice the last extent of 'v_pages'");
}

TEST(PagedAppend, RefusesABadSlotOrAnotherOutputAndWritesNothing) {
  const Kernel append(specs::find("paged_append"), {}, {.target = native_target()});
  const Tensors inputs = append_inputs(DType::F16, {1, 2, 3, 4}, {0, 4});
  EXPECT_REFUSED(append(inputs), "'slots' has 4", "from -1 to 3");
  EXPECT_REFUSED(append(inputs, {.outputs = {{"next_k_pages", inputs.at("k_pages").clone()}}}),
                 "in place in 'k_pages'");
  EXPECT_EQ(inputs.at("k_pages").values(), std::vector<double>(8, 9));
  EXPECT_REFUSED(with_gradients(specs::find("paged_append"), {"k"}).instantiate({}), "in place");
}

}  // namespace
}  // namespace attnc::testing
