#include <gmock/gmock.h>

#include "attnc/codegen/compile.h"
#include "attnc/dsl/print.h"
#include "attnc/specs/catalogue.h"
#include "support/errors.h"
#include "support/gradients.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

// The rules.

using Binary = std::function<Expr(const Expr& x, const Expr& y)>;

Variant pointwise(const Binary& function) {
  return {"pointwise", "", [function](Spec& s) {
            const Axis n("n", s.dim("count", 40));
            const Input x = s.input("x", {n}, {.types = {DType::F64}});
            const Input y = s.input("y", {n}, {.types = {DType::F64}});
            s.output("z", DType::F64, {n})(n) = function(x(n), y(n));
          }};
}

std::vector<double> slopes_at(const Binary& function, const std::vector<double>& x) {
  const Shape shape = {std::ssize(x)};
  const Tensor ones = filled(DType::F64, shape, 1);
  const Kernel kernel(with_gradients(pointwise(function), {"x"}));
  return kernel({{"x", Tensor::of(DType::F64, shape, x)}, {"y", ones}, {"grad_z", ones}})
      .at("grad_x")
      .values();
}

TEST(DerivativeRules, EachMatchesFiniteDifferences) {
#define RULE(value) {#value, [](const Expr& x, const Expr& y) { return value; }}
  const std::map<std::string, Binary> rules = {RULE(x + y),
                                               RULE(x - y),
                                               RULE(x * y),
                                               RULE(x / (y * y + 1)),
                                               RULE(-x * y),
                                               RULE(min(x, y)),
                                               RULE(max(x, y)),
                                               RULE(abs(x) * y),
                                               RULE(exp(x * y)),
                                               RULE(log(x * x + y * y)),
                                               RULE(tanh(x + y)),
                                               RULE(sqrt(x * x + y * y)),
                                               RULE(sin(x) * cos(y)),
                                               RULE(sigmoid(x - y)),
                                               RULE(select(x < y, x * x, y * x)),
                                               RULE(x * to_int(y * 3) + y)};
#undef RULE
  for (const auto& [name, rule] : rules) {
    SCOPED_TRACE(name);
    expect_slopes(with_gradients(pointwise(rule), {"x", "y"}));
  }
}

TEST(DerivativeRules, RoundingPassesTheGradientThrough) {
  EXPECT_THAT(slopes_at([](const Expr& x, const Expr&) { return round_to(DType::F16, x) * 3; }, {0.1}),
              ElementsAre(3));
}

TEST(DerivativeRules, ABranchThatIsNotTakenAddsNoNaN) {
  EXPECT_THAT(slopes_at([](const Expr& x, const Expr&) { return select(x > 0.0, sqrt(x), 0.0); }, {-1, 0, 4}),
              ElementsAre(0, 0, 0.25));
}

TEST(DerivativeRules, ASaturatedSigmoidIsFlat) {
  EXPECT_THAT(slopes_at([](const Expr& x, const Expr&) { return sigmoid(x); }, {-1000, 0, 1000}),
              ElementsAre(0, 0.25, 0));
}

TEST(DerivativeRules, TiesShareTheGradientOfAMaximum) {
  const Variant largest{"largest", "", [](Spec& s) {
                          const Axis n("n", s.dim("count", 4));
                          s.output("top", DType::F32, {})() = max_over(n, s.input("x", {n})(n));
                        }};
  const Tensors outputs = Kernel(with_gradients(largest, {"x"}))(
      {{"x", Tensor::of(DType::F32, {4}, {3, 1, 3, 2})}, {"grad_top", Tensor::of(DType::F32, {}, {1})}});
  EXPECT_THAT(outputs.at("grad_x").values(), ElementsAre(0.5, 0, 0.5, 0));
}

// What is derived.

Variant sdpa_with(const std::vector<std::string>& inputs, Pass pass = Pass::Both) {
  return with_gradients(specs::find("sdpa"), inputs, pass);
}

Program program_of(const Variant& variant, const Config& config, const std::string& target = "cpu:avx2") {
  return lower(Planner(Problem::example(variant, config), {config.pinned, target}).plan());
}

int count_dots(const Program& program, bool only_narrow = false) {
  int dots = 0;
  for (const TileKernel& kernel : program.kernels) {
    for_each<Dot>(kernel.body, [&](const Dot& dot) { dots += !only_narrow || dot.is_narrow(); });
  }
  return dots;
}

TEST(Backward, TakesFiveDotsInOnePassAndSevenInTwo) {
  const Variant backward = sdpa_with({"q", "k", "v"}, Pass::Backward);
  for (const int groups : {1, 2, 8}) {
    const Options options = {{"kv_heads", groups}, {"causal", true}, {"softcap", 30.0}};
    EXPECT_EQ(count_dots(program_of(backward, {options})), 5) << groups;
    EXPECT_EQ(count_dots(program_of(backward, {.options = options, .pinned = {.passes = 2}})), 7) << groups;
  }
}

TEST(Backward, UsesMatrixInstructionsForEveryDotIn16Bits) {
  for (const char* dtype : {"f16", "bf16"}) {
    EXPECT_EQ(
        count_dots(program_of(sdpa_with({"q", "k", "v"}, Pass::Backward), {{{"dtype", dtype}}}, "cuda:sm_80"),
                   true),
        7);
    const Variant gated =
        with_gradients(specs::find("gate_attention"), {"query", "qkv_weight", "gate_weight", "out_weight"});
    const Program program = program_of(gated, {{{"dtype", dtype}}}, "cuda:sm_80");
    EXPECT_EQ(count_dots(program, true), count_dots(program));
  }
}

TEST(Backward, ComputesOnlyWhatIsAskedFor) {
  const std::string text = print_definitions(sdpa_with({"v"}).instantiate({}));
  EXPECT_THAT(text, HasSubstr("grad_v("));
  for (const char* unwanted : {"grad_q", "grad_k", "delta"}) EXPECT_THAT(text, Not(HasSubstr(unwanted)));
}

TEST(Backward, KeepsNothingAsLargeAsTheScoresUnlessTheWeightsAreSaved) {
  const auto growth = [](const Variant& variant, const Schedule& schedule) {
    const auto elements = [&](double length) {
      double count = 0;
      for (const Buffer& buffer : program_of(variant, {.pinned = schedule.over({.splits = 1})}).buffers) {
        const Symbols sizes = {{"batch", 1}, {"rows", 1}, {"q_len", length}, {"kv_len", length}};
        double own = buffer.role == Buffer::Role::Workspace;
        for (const int64_t extent : evaluate_shape(buffer.shape, sizes)) own *= static_cast<double>(extent);
        count += own;
      }
      return count;
    };
    return elements(20000) / elements(2000);
  };
  EXPECT_LE(growth(sdpa_with({"q", "k", "v", "bias", "alibi_slopes", "sinks"}), {}), 10);
  EXPECT_LE(
      growth(with_gradients(specs::find("gate_attention"), {"query", "nonbatched_bias", "gate_weight"}), {}),
      10);
  EXPECT_GT(growth(sdpa_with({"q", "k", "v"}), {.softmax = Weights::Saved}), 90);
}

TEST(Backward, SharesItsTuningResultsWithAWholeStep) {
  const auto key = [](const Variant& variant) { return Planner(Problem::example(variant, {}), {}).key(); };
  EXPECT_EQ(key(sdpa_with({"v", "q"}, Pass::Backward)), key(sdpa_with({"q", "v"})));
  EXPECT_EQ(key(sdpa_with({"q"}, Pass::Forward)), key(specs::find("sdpa")));
  EXPECT_NE(key(sdpa_with({"q"})), key(specs::find("sdpa")));
}

// Checks of large problems.

TEST(SlopeCheck, PassesARightGradientAndFailsAWrongOne) {
  constexpr int64_t kFewSteps = 1000;
  const Variant variant = sdpa_with({"k"});
  const Problem problem =
      Problem::example(variant, {{{"heads", 2}, {"q_len", 40}, {"kv_len", 40}, {"key_dim", 8}}});
  const Tensors inputs = sample_inputs(problem, Sampling::Full);
  thin_gradients(problem, inputs, kFewSteps);
  const Tensors outputs = Kernel(variant)(inputs);
  const OutputCheck right = check_outputs(problem, inputs, outputs, kFewSteps).back();
  EXPECT_GT(right.directions, 0);
  EXPECT_TRUE(right.passed()) << to_string(right);
  outputs.at("grad_k").set(Shape{0, 1, 20, 3}, 0.5);
  EXPECT_FALSE(check_outputs(problem, inputs, outputs, kFewSteps).back().passed());
}

// Refusals.

TEST(GradientRefusals, NameTheInputAndTheReason) {
  const auto derive = [](const std::string& input, Config config = {}) {
    sdpa_with({input}).instantiate(std::move(config));
  };
  EXPECT_REFUSED(derive("qq"), "'qq'", "'q'");
  EXPECT_REFUSED(derive("scale"), "'scale' is an option");
  EXPECT_REFUSED(derive("kv_lengths"), "'kv_lengths' has the type i32");
  const decltype(Config::inputs) given = {{"q", {}}, {"k", {}}, {"v", {}}};
  EXPECT_REFUSED(derive("bias", {.inputs = given, .complete = true}), "'bias'", "not given");
  EXPECT_REFUSED(derive("q", {.inputs = given, .complete = true}), "need the input 'grad_out'");
  EXPECT_REFUSED(derive("q", {.inputs = {{"grad_ouy", {}}}}), "'grad_ouy'", "'grad_out'");
  EXPECT_REFUSED(derive("q", {.inputs = {{"grad_out", {DType::I32}}}}), "'grad_out' has the type i32");
  EXPECT_REFUSED(with_gradients(sdpa_with({"q"}), {"q"}).instantiate({}), "gradients already");
}

TEST(GradientRefusals, NameTheExpressionThatHasNoDerivative) {
  const auto derive = [](const Binary& function) {
    with_gradients(pointwise(function), {"x"}).instantiate({});
  };
  EXPECT_REFUSED(derive([](const Expr& x, const Expr& y) { return to_int(x * 4) * y; }), "'x'",
                 "'to_int(x(n) * 4)'");
  EXPECT_REFUSED(derive([](const Expr& x, const Expr& y) { return select(x < y, y, 0.0); }), "'x(n) < y(n)'");
}

}  // namespace
}  // namespace attnc::testing
