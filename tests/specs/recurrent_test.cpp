// Scans, and the specs that carry a state.

#include <fmt/format.h>

#include "attnc/dsl/print.h"
#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/state.h"
#include "support/calls.h"
#include "support/draws.h"
#include "support/errors.h"
#include "support/gradients.h"
#include "support/scratch_folder.h"

namespace attnc::testing {
namespace {

InputTraits within_range(double low, double high) { return {.examples = Domain::range(low, high)}; }

/// The state decays by channel, loses a part along one key, and gains one along another.
void rwkv7(Spec& s) {
  const Axis h("h", s.comptime("heads", 2)), t("t", s.dim("steps", 21));
  const Axis d("d", s.comptime("width", 24)), e("e", d.extent());
  const auto vector = [&](const char* name, double low, double high) {
    return s.input(name, {t, h, d}, within_range(low, high));
  };
  const Input r = vector("r", -1, 1), w = vector("w", 0.6, 1), k = vector("k", -1, 1), v = vector("v", -1, 1);
  const Input removed = vector("removed", -0.3, 0.3), rate = vector("rate", 0, 1);
  const Scan state = s.scan("wkv", t, {h, e, d}, s.input("state", {h, e, d})(h, e, d));
  const Expr old = state.before(h, e, d);
  state.update(old * w(t, h, d) - sum(d, old * removed(t, h, d)) * removed(t, h, d) * rate(t, h, d) +
               v(t, h, e) * k(t, h, d));
  s.output("out", r.dtype(), {t, h, e})(t, h, e) = sum(d, state.after(h, e, d) * r(t, h, d));
  s.output("next_state", DType::F32, {h, e, d}).overwrites("state")(h, e, d) = state.last(h, e, d);
}

/// Each sequence stops at its own length.
void ragged_average(Spec& s) {
  const Axis b("b", s.dim("batch", 3)), c("c", s.dim("channels", 19));
  const Expr most = s.dim("steps", 13);
  const Input x = s.input("x", {b, most, c});
  const Axis t("t", s.input("lengths", {b}, {.types = index_types(), .domain = Domain::length(most)})(b));
  const Scan level = s.scan("level", t, {b, c}, 1.0);
  level.update(0.9 * level.before(b, c) + x(b, t, c));
  s.output("change", x.dtype(), {b, most, c})(b, t, c) = level.after(b, c) - level.before(b, c);
  s.output("final", x.dtype(), {b, c})(b, c) = level.last(b, c);
}

/// Its elements move, and one reader runs over the whole time, so it cannot sit in the loop.
void shift_register(Spec& s) {
  const Axis t("t", s.dim("steps", 11)), c("c", s.comptime("cells", 5)), n("n", s.dim("registers", 3));
  const Input x = s.input("x", {t, n});
  const Scan cells = s.scan("cells_held", t, {n, c});
  cells.update(select(c == 0, x(t, n), tanh(cells.before(n, c - 1))));
  s.output("largest", x.dtype(), {n, c})(n, c) = max_over(t, cells.after(n, c));
  s.output("total", x.dtype(), {t})(t) = sum(n, sum(c, cells.after(n, c)));
}

/// Five elements leave a GPU's threads some padding, in which the reversed index is negative.
void reversing(Spec& s) {
  const Axis t("t", s.dim("steps", 7)), c("c", s.comptime("cells", 5));
  const Input x = s.input("x", {t, c});
  const Scan held = s.scan("held", t, {c});
  held.update(held.before(c.extent() - 1 - c) + x(t, c));
  s.output("y", x.dtype(), {t, c})(t, c) = held.after(c.extent() - 1 - c);
}

/// A running sum of gates biases the scores of a softmax.
void forgetting(Spec& s) {
  const Axis t("t", s.dim("steps", 19)), j("j", t.extent()), d("d", s.comptime("width", 24)),
      e("e", d.extent());
  const Input x = s.input("x", {t, d});
  const Scan total = s.scan("total", t, {});
  total.update(total.before() - abs(x(t, 0)));
  const Func faded = s.func("faded", {t}).store();
  faded(t) = total.after();
  const Expr score = sum(d, x(t, d) * x(j, d)) + faded(t) - faded(j);
  s.output("y", x.dtype(), {t, e})(t, e) = sum(j, softmax(j, score, j <= t) * x(j, e));
}

void stacked_scans(Spec& s) {
  const Axis t("t", s.dim("steps", 11)), c("c", s.dim("channels", 20));
  const Input x = s.input("x", {t, c});
  const Scan speed = s.scan("speed", t, {c});
  speed.update(speed.before(c) + x(t, c));
  const Scan place = s.scan("place", t, {c});
  place.update(place.before(c) + speed.after(c));
  s.output("y", x.dtype(), {t, c})(t, c) = place.after(c);
}

TEST(Scans, RunARuleThatNoSpecShips) {
  const Variant variant{"rwkv7", "", rwkv7};
  for (const int64_t steps : {21, 1, 0})
    expect_reference(variant, {.target = native_target()}, {{"steps", steps}});
  // On a GPU, the first sums by shuffles and the second through shared memory.
  for (const char* pins : {"tile_rows=16 tile_stream=4 warps=1", "tile_rows=16 tile_stream=3 warps=2",
                           "lanes=width tile_rows=8 warps=4"}) {
    SCOPED_TRACE(pins);
    expect_reference(variant, {Schedule::parse(pins), native_target()});
  }
}

TEST(Scans, AgreeWithALoopWrittenByHand) {
  const Tensors inputs = {{"x", Tensor::of(DType::F32, {4, 1}, {1, 2, 3, 4})}};
  const Kernel kernel({"stacked", "", stacked_scans}, {}, {.target = native_target()});
  EXPECT_EQ(kernel(inputs).at("y").values(), (std::vector<double>{1, 4, 10, 20}));
}

TEST(Scans, TakeRaggedTimesMovingElementsAndOtherScans) {
  for (const auto define : {ragged_average, shift_register, reversing, forgetting, stacked_scans})
    expect_reference({"scan", "", define}, {.target = native_target()});
}

/// Its update is not linear, it shares a weight between the steps, and it takes a maximum of its state.
void elman(Spec& s) {
  const Axis b("b", s.dim("batch", 3)), t("t", s.dim("steps", 19)), c("c", s.comptime("cells", 5)),
      m("m", c.extent());
  const Input x = s.input("x", {b, t, c});
  const Input weight = s.input("weight", {c, m}, within_range(-0.5, 0.5));
  const Scan hidden = s.scan("hidden", t, {b, c}, s.input("start", {c})(c));
  hidden.update(tanh(sum(m, weight(c, m) * hidden.before(b, m)) + x(b, t, c)));
  s.output("y", x.dtype(), {b, t})(b, t) = max_over(c, hidden.after(b, c));
  s.output("final", x.dtype(), {b, c})(b, c) = hidden.last(b, c);
}

void running_totals(Spec& s) {
  const Axis t("t", s.dim("steps", 19)), c("c", s.comptime("channels", 3));
  const Input x = s.input("x", {t, c});
  s.output("y", x.dtype(), {t, c})(t, c) = sin(cumsum(t, x(t, c) * x(t, 0)));
}

TEST(Scans, HaveGradientsWhateverTheirUpdate) {
  for (const auto define :
       {rwkv7, elman, ragged_average, shift_register, reversing, forgetting, stacked_scans, running_totals}) {
    const Variant trained = with_all_gradients({"scan", "", define});
    SCOPED_TRACE(print_definitions(Variant{"scan", "", define}.instantiate({})));
    ASSERT_NE(trained.instantiate({}).derivation, nullptr);
    expect_slopes(trained);
    expect_reference(trained, {.target = native_target()});
  }
  for (const int64_t steps : {0, 1, 16})
    expect_reference(with_all_gradients({"scan", "", elman}), {.target = native_target()},
                     {{"steps", steps}});
}

TEST(Scans, ShareAStageAndKeepNoStateForEachStep) {
  const Problem problem = Problem::example(with_all_gradients({"stacked", "", stacked_scans}), {});
  const std::string schedule = print_schedule(Planner(problem, {.target = native_target()}).plan());
  EXPECT_EQ(schedule.find("history"), std::string::npos) << schedule;
}

TEST(Scans, MakeACumulativeSumAndItsGradientWithoutAStream) {
  const Problem problem = Problem::example(with_all_gradients({"totals", "", running_totals}), {});
  for (const Stage& stage : Planner(problem, {.target = native_target()}).plan().pipeline.stages)
    EXPECT_TRUE(stage.stream.empty());
  const Kernel kernel({"totals", "", running_totals}, {}, {.target = native_target()});
  EXPECT_NEAR(kernel({{"x", Tensor::of(DType::F32, {2, 1}, {1, 2})}}).at("y").get(Shape{1, 0}), std::sin(5.0),
              1e-5);
}

/// The axis of each tensor that runs along the time.
size_t time_axis(std::string_view spec, std::string_view name) {
  return name == "qkv" || spec == "causal_conv" ? 2 : 1;
}

struct Recurrent {
  std::string spec;
  Options options;
  Config example;
};

Recurrent draw_recurrent(Dice& dice) {
  Recurrent drawn{
      dice.among<std::string>({"causal_conv", "linear_attention", "gated_delta_net", "gated_delta_net"})};
  Options sizes = {{"batch", dice.number({1, 2})}, {"q_len", dice.number({9, 23})}};
  if (drawn.spec != "linear_attention") sizes["taps"] = dice.number({1, 2, 4});
  if (drawn.spec == "causal_conv") {
    drawn.options = {{"activation", "silu"}};
    sizes["channels"] = dice.number({3, 20});
  } else {
    drawn.options = {
        {"l2norm", dice.one_in(2)}, {"key_heads", dice.number({1, 2})}, {"key_dim", dice.number({5, 16})}};
    sizes.insert({{"heads", 2}, {"value_dim", dice.number({7, 40})}});
  }
  if (drawn.spec == "linear_attention") {
    sizes["kv_heads"] = dice.number({2, 4});
    if (!dice.one_in(3)) drawn.example.inputs["gate"] = {.shape = Shape(dice.number({3, 4}), -1)};
    if (!dice.one_in(3)) drawn.example.inputs["beta"];
  }
  sizes.insert(drawn.options.begin(), drawn.options.end());
  drawn.example.options = sizes;
  return drawn;
}

TEST(Property, ASequenceCutAnywhereAndSavedInBetweenMatchesTheUncutOne) {
  for_each_seed(6, [](uint64_t seed) {
    Dice dice(seed);
    const Recurrent drawn = draw_recurrent(dice);
    const Problem problem = Problem::example(specs::find(drawn.spec), drawn.example);
    const Tensors inputs = sample_inputs(problem, Sampling::Varied, seed);
    const Settings settings{.schedule = {.tile_stream = dice.number({1, 4, 8})}, .target = native_target()};
    announce(seed, drawn.spec, settings);
    const Kernel kernel(specs::find(drawn.spec), drawn.options, settings);
    const ScratchFolder folder;

    const Tensor out = filled(DType::F32, problem.shape_of(problem.algorithm.find_func("out")->shape), kNaN);
    const auto length = static_cast<int64_t>(problem.symbols.at("q_len"));
    State state(kernel, inputs);
    for (int64_t begin = 0, end = 0; begin < length; begin = end) {
      end = std::min(begin + dice.number({0, 1, 1, 2, 7}), length);
      Tensors part = inputs;
      for (auto& [name, tensor] : part) {
        if (!name.ends_with("weight")) tensor = tensor.slice(time_axis(drawn.spec, name), begin, end);
      }
      copy_elements(state.step(kernel, part).at("out"), out.slice(time_axis(drawn.spec, "out"), begin, end));
      if (dice.one_in(2)) continue;
      state.save(folder / "state.safetensors");
      state.reset();
      state.load(folder / "state.safetensors");
    }
    Tensors outputs = state.tensors();
    outputs.emplace("out", out);
    EXPECT_TRUE(match_reference(problem, inputs, outputs));
  });
}

/// Checks a packed batch whose states lie in pools against a call for each sequence alone.
void expect_served(const std::string& spec, const Options& options, Options sizes, const Schedule& pins) {
  const std::vector<double> offsets = {0, 1, 1, 21, 23};
  const std::vector<double> slots = {5, 1, 0, -1};
  sizes.insert({{"batch", 4}, {"q_len", 25}, {"pool_size", 6}});
  sizes.insert(options.begin(), options.end());
  Tensors inputs = sample_inputs(
      Problem::example(specs::find(spec), {sizes, {{"offsets", {}}, {"slots", {}}}}), Sampling::Varied);
  inputs.at("offsets") = indices(offsets);
  inputs.at("slots") = indices(slots);
  Tensors pools;
  for (const auto& [name, tensor] : inputs) {
    if (name.ends_with("state")) pools.emplace(name, tensor.clone());
  }
  const Tensors served = Kernel(specs::find(spec), options, {pins, native_target()})(inputs);

  for (size_t b = 0; b < slots.size(); ++b) {
    const auto slot = static_cast<int64_t>(slots[b]);
    Tensors alone;
    Tensors outputs;
    const auto own = [&](const std::string& name, const Tensor& tensor) {
      return tensor.slice(time_axis(spec, name), static_cast<int64_t>(offsets[b]),
                          static_cast<int64_t>(offsets[b + 1]));
    };
    for (const auto& [name, tensor] : inputs) {
      if (name == "offsets" || name == "slots" || (pools.contains(name) && slot < 0)) continue;
      alone.emplace(name, pools.contains(name)       ? pools.at(name).slice(0, slot, slot + 1)
                          : name.ends_with("weight") ? tensor
                                                     : own(name, tensor));
    }
    const Problem problem = Problem::of(specs::find(spec), options, alone);
    outputs = run_reference(problem, alone);
    for (const auto& [name, tensor] : served) {
      if (!name.starts_with("next_")) outputs.at(name) = own(name, tensor);
      if (name.starts_with("next_") && slot >= 0)
        outputs.at(name) = inputs.at(name.substr(5)).slice(0, slot, slot + 1);
    }
    EXPECT_TRUE(match_reference(problem, alone, outputs)) << "sequence " << b;
  }
  for (const auto& [name, pool] : pools)
    EXPECT_EQ(bits_of(inputs.at(name).slice(0, 2, 5)), bits_of(pool.slice(0, 2, 5))) << name;
}

TEST(Serving, PackedSequencesUpdateTheirOwnSlotsAlone) {
  const Options widths = {{"heads", 2}, {"key_dim", 16}};
  Options mixer = widths;
  mixer.insert({{"key_heads", 1}, {"l2norm", true}});
  expect_served("causal_conv", {{"dilation", 2}}, {{"channels", 5}}, {});
  expect_served("linear_attention", {{"states", true}}, widths, {});
  for (const int64_t chunk : {1, 16}) expect_served("gated_delta_net", mixer, {}, {.chunk = chunk});
}

TEST(Serving, ADilatedConvolutionSkipsSteps) {
  const Kernel kernel(specs::find("causal_conv"), {{"dilation", 2}}, {.target = native_target()});
  const Tensors outputs = kernel({{"x", Tensor::of(DType::F32, {1, 1, 3}, {3, 4, 5})},
                                  {"weight", Tensor::of(DType::F32, {1, 1, 2}, {10, 1})},
                                  {"conv_state", Tensor::of(DType::F32, {1, 1, 2}, {1, 2})}});
  EXPECT_EQ(outputs.at("out").values(), (std::vector<double>{13, 24, 35}));
  EXPECT_EQ(outputs.at("next_conv_state").values(), (std::vector<double>{4, 5}));
}

}  // namespace
}  // namespace attnc::testing
