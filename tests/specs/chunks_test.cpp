// Linear scans in chunks.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "attnc/codegen/algorithm/bind.h"
#include "attnc/codegen/cost.h"
#include "attnc/codegen/scan/passes.h"
#include "support/calls.h"
#include "support/errors.h"
#include "support/gradients.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

/// What the rules below have in common.
struct Layer {
  explicit Layer(Spec& s)
      : s(s),
        t("t", s.dim("steps", 11)),
        h("h", s.comptime("heads", 2)),
        d("d", s.comptime("width", 5)),
        e("e", d.extent() + 1),
        q(vector("q")),
        k(vector("k")),
        v(s.input("v", {t, h, e})(t, h, e)) {}

  Expr vector(const std::string& name) const {
    return s.input(name, {t, h, d}, {.examples = Domain::range(-0.5, 0.5)})(t, h, d);
  }
  Expr scalar(const std::string& name) const { return s.input(name, {t, h})(t, h); }
  Scan state() const { return s.scan("memory", t, {h, d, e}, s.input("start", {h, d, e})(h, d, e)); }
  void finish(const Scan& memory, const Expr& out) const {
    s.output("out", DType::F32, {t, h, e})(t, h, e) = out;
    s.output("final", DType::F32, {h, d, e})(h, d, e) = memory.last(h, d, e);
  }
  void finish(const Scan& memory) const { finish(memory, sum(d, q * memory.after(h, d, e))); }

  Spec& s;
  Axis t, h, d, e;
  Expr q, k, v;
};

void retnet(Spec& s) {
  const Layer x(s);
  const Scan memory = x.state();
  memory.update(0.9 * memory.before(x.h, x.d, x.e) + x.k * x.v);
  x.finish(memory);
}

void mamba2(Spec& s) {
  const Layer x(s);
  const Expr step = softplus(x.scalar("dt"));
  const Scan memory = x.state();
  memory.update(x.v * step * x.k +
                exp(-step * exp(s.input("rate", {x.h})(x.h))) * memory.before(x.h, x.d, x.e));
  x.finish(memory);
}

/// It reads the state before each step, and resets it now and then.
void resetting_gla(Spec& s) {
  const Layer x(s);
  const Scan memory = x.state();
  const Expr old = memory.before(x.h, x.d, x.e);
  memory.update(select(x.t % 7 == 6, 0.0, sigmoid(x.vector("g")) * old) + x.k * x.v);
  x.finish(memory, sum(x.d, old * x.q));
}

void mlstm(Spec& s) {
  const Layer x(s);
  const Expr forget = log_sigmoid(x.scalar("f")), input = x.scalar("i");
  const Scan top = s.scan("top", x.t, {x.h});
  top.update(max(forget + top.before(x.h), input));
  const Expr kept = exp(forget + top.before(x.h) - top.after(x.h)), written = exp(input - top.after(x.h));
  const Scan memory = x.state();
  memory.update(kept * memory.before(x.h, x.d, x.e) + written * x.k * x.v);
  const Scan keys = s.scan("keys", x.t, {x.h, x.d});
  keys.update(kept * keys.before(x.h, x.d) + written * x.k);
  x.finish(memory,
           sum(x.d, x.q * memory.after(x.h, x.d, x.e)) / (1.0 + abs(sum(x.d, x.q * keys.after(x.h, x.d)))));
}

/// DeltaNet as a matrix times the state.
void householder(Spec& s) {
  const Layer x(s);
  const Expr beta = sigmoid(x.scalar("beta"));
  const Axis m("m", x.d.extent());
  const Scan memory = x.state();
  const Expr reflection = to_real(x.d == m) - beta * x.k * substitute(x.k, {{x.d, m}});
  memory.update(sum(m, reflection * memory.before(x.h, m, x.e)) + beta * x.k * x.v);
  x.finish(memory);
}

void rwkv(Spec& s) {
  const Layer x(s);
  const Scan memory = x.state();
  const Expr old = memory.before(x.h, x.d, x.e), removed = x.vector("removed");
  memory.update(old * exp(-exp(x.vector("w"))) -
                sum(x.d, old * removed) * removed * sigmoid(x.vector("rate")) + x.v * x.k);
  x.finish(memory);
}

/// The present token is read with a bonus, and each head decays at its own rate.
void bonus(Spec& s) {
  const Layer x(s);
  const Scan memory = x.state();
  const Expr old = memory.before(x.h, x.d, x.e);
  memory.update((1.0 - pow(2.0, -3.0 - x.h)) * old + x.k * x.v);
  x.finish(memory, sum(x.d, x.q * (old + s.input("bonus", {x.h, x.d})(x.h, x.d) * x.k * x.v)));
}

/// A moving average of a sum of outer products, beside a scan that nothing reads.
void average(Spec& s) {
  const Layer x(s);
  const Axis r("r", 2);
  const Scan memory = x.state();
  const Expr old = memory.before(x.h, x.d, x.e);
  const Expr target = sum(r, select(r == 0, x.k, x.q) * s.input("u", {x.t, x.h, r, x.e})(x.t, x.h, r, x.e));
  memory.update(old + sigmoid(x.scalar("rate")) * (target - old));
  const Scan unread = s.scan("unread", x.t, {x.h, x.e});
  unread.update(unread.before(x.h, x.e) + x.v);
  x.finish(memory, x.v + sum(x.d, x.q * memory.after(x.h, x.d, x.e)));
}

/// The decay is a product of two negative factors.
void negated(Spec& s) {
  const Layer x(s);
  const Scan memory = x.state();
  memory.update(-expm1(-exp(x.scalar("rate"))) * memory.before(x.h, x.d, x.e) + x.k * x.v);
  x.finish(memory);
}

constexpr void (*kLinearRules[])(Spec&) = {retnet, mamba2, resetting_gla, mlstm,  householder,
                                           rwkv,   bonus,  average,       negated};

TEST(Chunks, AgreeWithTheStepsForEachRuleInTheReference) {
  for (const auto& define : kLinearRules) {
    SCOPED_TRACE(&define - kLinearRules);
    const Variant variant{"rule", "", define};
    const Problem problem = Problem::example(variant, {});
    const Tensors inputs = sample_inputs(problem, Sampling::Varied);
    const Algorithm chunked =
        scan::choose_forms(attnc::bind(problem.algorithm, problem.symbols), {}, {}, {{.chunk = 4}}).value();
    EXPECT_TRUE(match_reference(problem, inputs, Reference(chunked, problem.symbols, inputs).outputs()));
    for (const int64_t chunk : {1, 4})
      expect_slopes(with_all_gradients(variant), {.pinned = {.chunk = chunk}});
  }
}

TEST(Chunks, CompileForRulesThatNoSpecShips) {
  for (const auto define : {mlstm, rwkv})
    expect_reference({"rule", "", define}, {{.chunk = 16}, native_target()}, {{"steps", 37}});
  expect_reference(with_all_gradients({"rule", "", rwkv}), {.target = native_target()}, {{"steps", 37}});
}

TEST(Chunks, AreRefusedForAnUpdateThatIsNotLinear) {
  const Variant variant{"squashed", "", [](Spec& s) {
                          const Layer x(s);
                          const Scan memory = x.state();
                          memory.update(tanh(memory.before(x.h, x.d, x.e)) + x.k * x.v);
                          x.finish(memory);
                        }};
  EXPECT_REFUSED(expect_reference(variant, {{.chunk = 16}, native_target()}), "'chunk' is 16",
                 "outer products");
}

Config gated_delta(int64_t steps, size_t gate_rank, const std::string& dtype) {
  return {{{"q_len", steps}, {"heads", 1}, {"kv_heads", 2}, {"key_dim", 16}, {"dtype", dtype}},
          {{"gate", {DType::F32, Shape(gate_rank, -1)}}, {"beta", {}}, {"state", {DType::F32}}}};
}

/// Keys that are all but equal and always written in full, under decays of every strength.
void make_harsh(const Tensors& inputs) {
  const auto change = [&](const char* name, const std::function<double(double, int64_t)>& rule) {
    const Tensor& tensor = inputs.at(name);
    Shape index(tensor.rank());
    for (bool more = tensor.size() > 0; more; more = advance(index, tensor.shape()))
      tensor.set(index, rule(tensor.get(index), index[1]));
  };
  change("k", [](double old, int64_t) { return 1 + old / 8; });
  change("beta", [](double old, int64_t) { return 1 - old / 20; });
  change("gate", [](double old, int64_t t) {
    return t == 5 ? -kInfinity : t == 21 ? -100 : t % 9 == 8 ? 100 * old : t > 22 ? 0 : old;
  });
}

TEST(Chunks, StayAccurateUnderResetsAndRepeatedKeys) {
  const Variant spec = specs::find("linear_attention");
  const Variant trained = with_gradients(spec, {"q", "k", "v", "gate", "beta", "state"});
  const struct {
    size_t gate_rank;
    int64_t chunk;
    const char* dtype;
  } cases[] = {{3, 16, "f32"}, {4, 16, "bf16"}, {4, 12, "f32"}, {3, 1, "f32"}};
  for (const auto& [gate_rank, chunk, dtype] : cases) {
    const Settings settings{{.chunk = chunk}, native_target()};
    const Kernel kernel(trained, {{"l2norm", true}}, settings);
    for (const int64_t steps : {0, 1, 17, 40}) {
      SCOPED_TRACE(fmt::format("rank {}, chunk {}, {} steps", gate_rank, chunk, steps));
      Config config = gated_delta(steps, gate_rank, dtype);
      config.inputs.insert({{"grad_out", {}}, {"grad_next_state", {}}});
      const Tensors inputs = sample_inputs(Problem::example(trained, config), Sampling::Varied);
      make_harsh(inputs);
      // The oracle goes a step at a time.
      const Problem problem = Problem::of(trained, {{"l2norm", true}}, inputs, {}, {.chunk = 1});
      EXPECT_TRUE(match_reference(problem, inputs, kernel(inputs)));
    }
  }
}

TEST(Chunks, TakeADecayForEachChannelOfAnyStrengthInEachType) {
  const Variant trained = with_gradients(specs::find("linear_attention"), {"q", "k", "gate"});
  for (const char* dtype : {"f16", "f32"}) {
    SCOPED_TRACE(dtype);
    const Tensors inputs =
        sample_inputs(Problem::example(trained, gated_delta(19, 4, dtype)), Sampling::Varied);
    const Tensor& gate = inputs.at("gate");
    // One channel never decays, and the last resets at every step.
    Shape index(gate.rank());
    for (bool more = true; more; more = advance(index, gate.shape()))
      gate.set(index, index[3] == 15 ? -kInfinity : -100 * std::pow(static_cast<double>(index[3]) / 14, 6));
    const Kernel kernel(trained, {}, {{.chunk = 16}, native_target()});
    EXPECT_TRUE(match_reference(Problem::of(trained, {}, inputs, {}, {.chunk = 1}), inputs, kernel(inputs)));
  }
}

Cost cost_of(const Variant& variant, const Config& config, const std::string& target) {
  const Planner planner(Problem::example(variant, config), {.target = target});
  return planner.cost(planner.plan());
}

TEST(Chunks, TrainWideHeadsOnTheTensorCoresAndInTwoSweepsOfACpu) {
  const Variant trained = with_gradients(specs::find("linear_attention"), {"q", "k", "v", "gate", "beta"});
  for (const size_t gate_rank : {3, 4}) {
    Config config = gated_delta(2048, gate_rank, "bf16");
    config.options["key_dim"] = 128;
    config.options["heads"] = 2;
    const Cost on_gpu = cost_of(trained, config, "cuda:sm_90a");
    EXPECT_TRUE(on_gpu.warnings.empty());
    int64_t others = 0;
    for (const Cost::Stage& stage : on_gpu.stages) others += stage.dots - stage.matrix_dots;
    // The running sums of a decay for each channel, and of its gradient, stay in f32.
    EXPECT_EQ(others, gate_rank == 4 ? 2 : 0);
    const Cost on_cpu = cost_of(trained, config, "cpu:avx2");
    EXPECT_EQ(std::ranges::count_if(on_cpu.stages, [](const Cost::Stage& stage) { return stage.dots > 0; }),
              2);
  }
}

TEST(Chunks, WarnOnAGpuOfADecayThatMayBeNegative) {
  const auto warnings = [](const InputTraits& traits) {
    const Variant variant{"gated", "", [&](Spec& s) {
                            const Axis t("t", s.dim("steps", 512)), d("d", 16), e("e", 16);
                            const Input k = s.input("k", {t, d});
                            const Scan memory = s.scan("memory", t, {d, e});
                            memory.update(s.input("decay", {t}, traits)(t) * memory.before(d, e) +
                                          k(t, d) * s.input("v", {t, e})(t, e));
                            s.output("out", k.dtype(), {t, e})(t, e) = sum(d, k(t, d) * memory.after(d, e));
                          }};
    return cost_of(variant, {{{"dtype", "bf16"}}}, "cuda:sm_80").warnings;
  };
  EXPECT_THAT(warnings({}), ::testing::ElementsAre(::testing::HasSubstr("'memory' goes a step at a time")));
  EXPECT_THAT(warnings({.domain = Domain::range(0.5, 1.0)}), ::testing::IsEmpty());
}

TEST(Chunks, AreChosenForLongSequencesUnlessAScheduleIsForSteps) {
  const auto chunk_of = [](int64_t steps, const Choices& choices) {
    Config config = gated_delta(steps, 3, "bf16");
    config.options["key_dim"] = 128;
    const Planner planner(Problem::example(specs::find("linear_attention"), config),
                          {.target = native_target()});
    return planner.plan(sizes_of(planner.key()), choices).schedule().chunk.value_or(1);
  };
  EXPECT_GT(chunk_of(2048, {}), 1);
  EXPECT_EQ(chunk_of(1, {}), 1);
  EXPECT_EQ(chunk_of(2048, {.tuned = Schedule::parse("lanes=rows tile_rows=64 tile_stream=8")}), 1);
}

}  // namespace
}  // namespace attnc::testing
