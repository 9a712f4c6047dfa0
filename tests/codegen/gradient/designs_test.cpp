// The gradients of gathers, tables and computed operands, on whichever processor the program is for.

#include "support/designs.h"

#include <cmath>

#include "attnc/specs/catalogue.h"
#include "support/gradients.h"

namespace attnc::testing {
namespace {

class Designed : public ::testing::TestWithParam<Design> {};

TEST_P(Designed, HasGradientsThatMatchFiniteDifferences) {
  expect_slopes(with_all_gradients(GetParam().variant()),
                {{{"length", 35}, {"batch", 1}, {"heads", 2}, {"groups", 1}, {"width", 4}}});
}

TEST_P(Designed, HasKernelsThatMatchTheReference) {
  expect_reference(with_all_gradients(GetParam().variant()), {.target = native_target()},
                   {{"heads", 2}, {"groups", 1}});
}

INSTANTIATE_TEST_SUITE_P(
    All, Designed,
    ::testing::Values(
        Design{.operand = Design::Operand::Rotated, .bias = Design::Bias::Clamped},
        Design{.product = Design::Product::SharedPart, .bias = Design::Bias::Pair},
        Design{.product = Design::Product::Named, .bias = Design::Bias::Image, .has_maximum = true},
        Design{.operand = Design::Operand::Interleaved, .keys = Design::Keys::Tokens},
        Design{.keys = Design::Keys::OwnTokens},
        Design{.operand = Design::Operand::Normed, .keys = Design::Keys::Blocks}),
    [](const auto& test) { return test.param.name(); });

TEST(Scatter, AddsUpEveryReaderInTheSameOrderWhateverTheThreads) {
  const Variant lookup{"lookup", "", [](Spec& s) {
                         const Axis i("i", s.dim("tokens", 3000)), d("d", 3);
                         const Expr rows = s.dim("rows", 7);
                         const Input table = s.input("table", {rows, d});
                         const Input ids = s.input(
                             "ids", {i}, {.types = index_types(), .domain = Domain::range(-1, rows - 1)});
                         s.output("out", table.dtype(), {i, d})(i, d) = table(ids(i), d);
                       }};
  const Variant variant = with_gradients(lookup, {"table"});
  expect_reference(variant, {.target = native_target()});
  for (const char* empty : {"tokens", "rows"})
    expect_reference(variant, {.target = native_target()}, {{empty, 0}});
  const Tensors inputs = sample_inputs(Problem::example(variant, {}), Sampling::Varied);
  const auto gradient = [&](int threads) {
    return Kernel(variant, {}, {.target = native_target(), .threads = threads})(inputs)
        .at("grad_table")
        .values();
  };
  EXPECT_EQ(gradient(1), gradient(3));
}

TEST(Scatter, AddsUpListsOfTokensSlabBySlab) {
  const Variant variant = with_gradients(specs::find("sparse_attention"), {"q", "kv"});
  // These reads make three slabs, of which the last is short.
  const Options sizes = {{"q_len", 150}, {"kv_len", 40},  {"top_k", 500},
                         {"heads", 2},   {"kv_heads", 1}, {"key_dim", 4}};
  expect_reference(variant, {.target = native_target()}, sizes);
  for (const char* empty : {"q_len", "top_k"}) {
    Options fewer = sizes;
    fewer[empty] = 0;
    expect_reference(variant, {.target = native_target()}, fewer);
  }
}

/// Attention to listed keys and values, which are both the start of one tensor's rows of 6.
Variant with_one_pool(int key_width, int value_width, bool shares_list) {
  const Variant forward{"one_pool", "", [=](Spec& s) {
                          const Axis i("i", s.dim("q_len", 70)), n("n", s.dim("top_k", 70)), h("h", 3),
                              d("d", key_width), e("e", value_width);
                          const Expr rows = s.dim("kv_len", 90);
                          const Input q = s.input("q", {i, h, d}), kv = s.input("kv", {rows, 6});
                          const InputTraits list{.types = index_types(), .domain = Domain::index(rows)};
                          const Input keys = s.input("keys", {i, n}, list);
                          const Input values = shares_list ? keys : s.input("values", {i, n}, list);
                          s.output("out", q.dtype(), {i, h, e})(i, h, e) = sum(
                              n, softmax(n, sum(d, q(i, h, d) * kv(keys(i, n), d))) * kv(values(i, n), e));
                        }};
  return with_gradients(forward, {"q", "kv"});
}

TEST(Scatter, KeepsOneRowForAKeyAndAValueThatAreReadTogether) {
  const std::tuple<int, int, bool, int> cases[] = {
      {6, 6, true, 1}, {6, 4, true, 1}, {4, 6, true, 1}, {4, 5, true, 2}, {6, 6, false, 2}};
  for (const auto& [key_width, value_width, shares_list, buffers] : cases) {
    const Variant variant = with_one_pool(key_width, value_width, shares_list);
    const auto has_rows = [](const FuncDecl& func) {
      return func.name.starts_with("grad_kv_part") && !func.is_padded;
    };
    EXPECT_EQ(std::ranges::count_if(Problem::example(variant, {}).algorithm.funcs, has_rows), buffers);
    expect_reference(variant, {.target = native_target()});
  }
}

TEST(Scatter, GivesASharedBiasItsGradientInEitherNumberOfPasses) {
  const Variant variant = with_gradients(specs::find("sdpa"), {"q", "k", "v", "bias"});
  const Options options = {{"batch", 3},   {"heads", 64},  {"q_len", 21},
                           {"kv_len", 19}, {"key_dim", 2}, {"causal", true}};
  const Problem problem =
      Problem::example(variant, {.options = options, .inputs = {{"bias", {.shape = Shape{1, 64, 21, 19}}}}});
  const Tensors inputs = sample_inputs(problem, Sampling::Varied);
  for (const char* schedule : {"passes=1 splits=2 tile_rows=8 tile_stream=8", "passes=2"}) {
    const Kernel kernel(variant, {{"causal", true}},
                        fitted({Schedule::parse(schedule), native_target()}, problem));
    EXPECT_TRUE(match_reference(problem, inputs, run_on_garbage(kernel, inputs, {}))) << schedule;
  }
}

TEST(Rotations, KeepTheirPrecisionAtAnyAngle) {
  const Variant turn{"turn", "", [](Spec& s) {
                       const Axis n("n", s.dim("count", 1));
                       const Input x = s.input("x", {n});
                       s.output("sine", x.dtype(), {n})(n) = sin(x(n));
                       s.output("cosine", x.dtype(), {n})(n) = cos(x(n));
                     }};
  std::vector<double> angles = {0};
  while (std::abs(angles.back()) < 1e12) angles.push_back(static_cast<float>(angles.back() * -1.07 + 1e-3));
  const Tensors outputs = Kernel(
      turn, {}, {.target = native_target()})({{"x", Tensor::of(DType::F32, {std::ssize(angles)}, angles)}});
  const std::vector<double> sines = outputs.at("sine").values();
  const std::vector<double> cosines = outputs.at("cosine").values();
  for (size_t n = 0; n < angles.size(); ++n) {
    EXPECT_NEAR(sines[n], std::sin(angles[n]), 3e-7) << angles[n];
    EXPECT_NEAR(cosines[n], std::cos(angles[n]), 3e-7) << angles[n];
  }
}

TEST(Slopes, HaveAPreciseGradientIn16BitsWhenTheKeysAreFar) {
  const Variant variant = with_gradients(specs::find("sdpa"), {"alibi_slopes"});
  const Options options = {{"dtype", "bf16"}, {"heads", 2},    {"q_len", 32},
                           {"kv_len", 32},    {"key_dim", 16}, {"q_offset", 2000}};
  const Problem problem = Problem::example(variant, {options});
  Tensors inputs = sample_inputs(problem, Sampling::Full);
  inputs.at("alibi_slopes") = filled(inputs.at("alibi_slopes").dtype(), {2}, 0.015625);
  const Tensor got =
      Kernel(variant, {{"q_offset", 2000}}, {.target = native_target()})(inputs).at("grad_alibi_slopes");
  const Tensor wanted =
      Reference(problem.algorithm, problem.symbols, inputs).outputs().at("grad_alibi_slopes");
  const std::vector<double> a = got.values();
  const std::vector<double> b = wanted.values();
  EXPECT_LT(std::hypot(a[0] - b[0], a[1] - b[1]), 0.02 * std::hypot(b[0], b[1]));
}

}  // namespace
}  // namespace attnc::testing
