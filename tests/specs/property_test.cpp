// Draws random uses of the shipped specs, and compares each with the reference.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <set>

#include "attnc/codegen/gradient.h"
#include "attnc/runtime/work.h"
#include "attnc/specs/catalogue.h"
#include "support/draws.h"

namespace attnc::testing {
namespace {

constexpr int kShapesPerDraw = 5;
constexpr int64_t kMostElements = 1 << 17;
constexpr int64_t kReferenceSteps = 1 << 18;

/// How a tensor lies in memory.
struct Layout {
  /// The axes, the fastest last.
  std::vector<size_t> order;
  /// For each axis, 1 if it is dense, 2 to skip every other slot, -1 to run backwards, or 0 to repeat one.
  Shape steps;
};

/// All that stays the same over several calls, most of which therefore share their code.
struct Draw {
  std::string spec;
  Options options;
  Options comptime;
  decltype(Config::inputs) inputs;
  std::map<std::string, Layout> layouts;
  Settings settings;
  std::vector<std::string> gradients;

  Variant variant() const {
    return gradients.empty() ? specs::find(spec) : with_gradients(specs::find(spec), gradients);
  }

  Problem at(Options sizes) const {
    for (const Options* fixed : {&options, &comptime}) sizes.insert(fixed->begin(), fixed->end());
    return Problem::example(variant(), {.options = sizes, .inputs = inputs, .pinned = settings.schedule});
  }
};

std::string describe(const Options& options) {
  std::string text;
  for (const auto& [name, value] : options) text += fmt::format(" {}={}", name, to_string(value));
  return text;
}

std::string describe(const Tensors& tensors) {
  std::string text;
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format("\n  {}: {} by [{}]", name, describe(tensor), fmt::join(tensor.strides(), ", "));
  }
  return text;
}

// Drawing a use.

int64_t draw_width(Dice& dice) {
  return dice.one_in(40) ? 0 : dice.number({1, 2, 3, 7, 8, 16, 17, 24, 32, 33, 64, 80, 129, 260});
}

InputInfo any_float(Dice& dice) { return {dice.among(float_types())}; }
InputInfo any_index(Dice& dice) { return {dice.among(index_types())}; }

InputInfo broadcast(Dice& dice, DType dtype, size_t most_axes) {
  Shape shape(dice.one_in(2) ? most_axes : dice.below(static_cast<int64_t>(most_axes) + 1));
  for (int64_t& extent : shape) extent = dice.one_in(4) ? 1 : -1;
  return {dtype, shape};
}

void draw_heads(Draw& draw, Dice& dice) {
  const int64_t groups = dice.number({1, 1, 2, 3});
  draw.comptime["kv_heads"] = groups;
  draw.comptime["heads"] = groups * dice.number({1, 1, 2, 3, 4, 7, 8, 20});
}

void draw_scores(Draw& draw, Dice& dice) {
  draw.comptime["key_dim"] = draw_width(dice);
  if (dice.one_in(2)) draw.comptime["value_dim"] = draw_width(dice);
  if (dice.one_in(2)) draw.options["causal"] = true;
  if (dice.one_in(3)) draw.options["scale"] = dice.among<double>({0.125, -0.2, 0, 0.05});
  if (dice.one_in(4)) draw.options["q_offset"] = dice.number({0, -3, 5, 40, 200});
  if (dice.one_in(3)) draw.options["window_left"] = dice.number({-1, 0, 1, 9, 70, kMaxElements});
  if (dice.one_in(4)) draw.options["window_right"] = dice.number({-1, 0, 2, 33, kMaxElements});
  if (dice.one_in(4)) draw.options["softcap"] = dice.among<double>({0, 0.5, 30});
  if (dice.one_in(4)) draw.inputs["alibi_slopes"] = any_float(dice);
  if (dice.one_in(4)) draw.inputs["sinks"] = any_float(dice);
}

void draw_sdpa(Draw& draw, Dice& dice, DType dtype) {
  const auto rank = dice.among<size_t>({2, 3, 4, 4, 4});
  draw.inputs["q"] = {dtype, Shape(rank, -1)};
  if (rank == 4) draw_heads(draw, dice);
  if (dice.one_in(2)) draw.options["layout"] = "bshd";
  if (dice.one_in(5)) draw.options["weights"] = true;
  if (dice.one_in(3)) draw.inputs["bias"] = broadcast(dice, dice.among(float_types()), rank);
  if (dice.one_in(3)) draw.inputs["mask"] = broadcast(dice, DType::Bool, rank);
  if (dice.one_in(2)) draw.inputs["kv_lengths"] = any_index(dice);
  if (!dice.one_in(5)) return;
  draw.comptime["out_dim"] = draw_width(dice);
  draw.inputs["out_weight"] = any_float(dice);
  if (dice.one_in(2)) draw.inputs["out_bias"] = any_float(dice);
}

void draw_paged(Draw& draw, Dice& dice, DType dtype) {
  draw.comptime["page_size"] = dice.number({1, 2, 3, 7, 16, 16, 48, 256});
  for (const std::string name : {"q_offsets", "kv_lengths", "page_table"})
    draw.inputs[name] = any_index(dice);
  for (const std::string pool : {"k", "v"}) {
    const auto stored =
        dice.among<DType>({dtype, dtype, dice.among(float_types()), DType::I8, DType::F8, DType::E5M2});
    draw.inputs[pool + "_pages"] = {stored};
    if (size_of(stored) == 1) draw.inputs[pool + "_scale"] = broadcast(dice, dice.among(float_types()), 3);
  }
}

void draw_spec(Draw& draw, Dice& dice) {
  draw.spec = dice.among<std::string>(
      {"sdpa", "sdpa", "sdpa", "sdpa", "decode", "decode", "varlen", "varlen", "paged", "paged", "merge"});
  const DType dtype = dice.one_in(3) ? DType::F32 : dice.among(float_types());
  draw.comptime["dtype"] = std::string(to_string(dtype));
  if (draw.spec == "merge") {
    draw.comptime["value_dim"] = draw_width(dice);
    draw.inputs["parts_lse"] = any_float(dice);
    return;
  }
  draw_scores(draw, dice);
  if (draw.spec == "sdpa") return draw_sdpa(draw, dice, dtype);
  draw_heads(draw, dice);
  if (draw.spec == "paged") return draw_paged(draw, dice, dtype);
  if (draw.spec == "varlen") {
    for (const char* name : {"q_offsets", "kv_offsets"}) draw.inputs[name] = any_index(dice);
  } else if (!dice.one_in(3)) {
    draw.inputs["kv_lengths"] = any_index(dice);
  }
}

Layout draw_layout(Dice& dice, size_t rank, bool may_repeat) {
  Layout layout{std::vector<size_t>(rank), Shape(rank, 1)};
  std::iota(layout.order.begin(), layout.order.end(), 0);
  if (rank == 0 || !dice.one_in(3)) return layout;
  const auto any_axis = [&] { return dice.below(std::ssize(layout.order)); };
  if (dice.one_in(2)) std::swap(layout.order.back(), layout.order[any_axis()]);
  for (int64_t& step : layout.steps) step = dice.number({1, 1, 1, 1, 1, 2, -1, may_repeat ? 0 : 1});
  return layout;
}

void draw_gradients(Draw& draw, Dice& dice) {
  const Algorithm forward = draw.at({}).algorithm;
  for (const InputDecl& input : forward.inputs) {
    const bool is_float_input = is_float(input.dtype) && size_of(input.dtype) > 1;
    if (!is_float_input || (dice.one_in(4) && !draw.gradients.empty())) continue;
    draw.gradients.push_back(input.name);
    if (dice.one_in(6)) draw.inputs[prior_name(input.name)] = {};
  }
  if (dice.one_in(5) && draw.gradients.size() > 1) {
    draw.inputs.erase(prior_name(draw.gradients[0]));
    draw.gradients.erase(draw.gradients.begin());
  }
  for (const FuncDecl* output : forward.outputs()) {
    if (output->name == "out" || dice.one_in(2)) draw.inputs[gradient_name(output->name)] = {};
  }
  if (dice.one_in(5)) draw.settings.schedule.softmax = Weights::Saved;
  if (dice.one_in(4)) draw.settings.schedule.passes = 2;
  if (forward.options.contains("dropout") && dice.one_in(3))
    draw.options.insert(
        {{"dropout", dice.among<double>({0, 0.1, 0.5})}, {"seed", dice.number({0, -7, kMaxElements})}});
}

Draw draw_use(Dice& dice, bool trains) {
  Draw draw;
  draw_spec(draw, dice);
  draw.settings = draw_settings(dice);
  if (trains) draw_gradients(draw, dice);
  const Algorithm algorithm = draw.at({}).algorithm;
  for (const InputDecl& input : algorithm.inputs)
    draw.layouts[input.name] =
        draw_layout(dice, input.shape.size(), input.domain.kind != Domain::Kind::Offsets);
  for (const FuncDecl* output : algorithm.outputs())
    draw.layouts[output->name] = draw_layout(dice, output->shape.size(), false);
  return draw;
}

Options draw_sizes(const Draw& draw, Dice& dice) {
  const auto length = [&](int64_t longest) {
    return dice.one_in(12) ? 0 : dice.number({1, 2 + dice.below(15), 17 + dice.below(50), longest});
  };
  const int64_t queries = length(70 + dice.below(70));
  const int64_t keys = length(queries > 16 ? 130 + dice.below(70) : 300 + dice.below(900));
  const Options wanted = {{"batch", dice.one_in(20) ? 0 : 1 + dice.below(4)},
                          {"q_len", queries},
                          {"rows", queries},
                          {"kv_len", keys},
                          {"part_count", length(40)}};
  Options sizes;
  const Problem example = draw.at({});
  for (const DimDecl& dim : example.algorithm.dims) {
    if (wanted.contains(dim.name)) sizes[dim.name] = wanted.at(dim.name);
  }
  return sizes;
}

Problem draw_problem(const Draw& draw, Dice& dice) {
  for (;;) {
    Problem problem = draw.at(draw_sizes(draw, dice));
    const auto fits = [&](const auto& tensor) {
      const Shape shape = problem.shape_of(tensor.shape);
      return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{}) <= kMostElements;
    };
    if (!std::ranges::all_of(problem.algorithm.inputs, fits) ||
        !std::ranges::all_of(problem.algorithm.funcs, fits))
      continue;
    // Gradients are compared whole, since a sample of them costs nearly as much.
    if (draw.gradients.empty() ||
        count_work(problem, sample_inputs(problem, Sampling::Full)).flops * 8 < kCheckSteps)
      return problem;
  }
}

// Making its tensors.

/// A view, and the memory that it lies in.
struct Placed {
  Tensor view;
  Tensor memory;
};

/// Every bit of the memory is set, which in each float type is NaN.
Placed place(DType dtype, const Shape& shape, const Layout& layout) {
  Shape strides(shape.size());
  int64_t size = 1;
  int64_t origin = 0;
  for (size_t n = shape.size(); n-- > 0;) {
    const size_t axis = layout.order[n];
    const int64_t extent = std::max<int64_t>(shape[axis], 1);
    strides[axis] = size * layout.steps[axis];
    if (strides[axis] < 0) origin -= strides[axis] * (extent - 1);
    size = std::max(size, std::abs(strides[axis]) * extent);
  }
  const Tensor memory = Tensor::empty(dtype, {size});
  std::fill_n(static_cast<std::byte*>(memory.data()), size * size_of(dtype), std::byte{0xff});
  return {{dtype, shape, memory.address(Shape{origin}), strides, std::make_shared<Tensor>(memory)}, memory};
}

void for_each_index(const Tensor& tensor, const std::function<void(const Shape&)>& each) {
  Shape index(tensor.rank());
  for (bool more = tensor.size() > 0; more; more = advance(index, tensor.shape())) each(index);
}

Tensor copy_into(const Layout& layout, const Tensor& tensor) {
  Tensor view = place(tensor.dtype(), tensor.shape(), layout).view;
  for_each_index(tensor, [&](const Shape& index) {
    std::copy_n(static_cast<const std::byte*>(tensor.address(index)), size_of(tensor.dtype()),
                static_cast<std::byte*>(view.address(index)));
  });
  return view;
}

/// Overwrites the elements that no result may depend on, unless they share memory with others.
void spoil(const Tensor& tensor, const std::function<bool(const Shape&)>& is_unused) {
  if (std::ranges::count(tensor.strides(), 0) > 0) return;
  for_each_index(tensor, [&](const Shape& index) {
    if (is_unused(index)) tensor.set(index, is_float(tensor.dtype()) ? kNaN : -1e9);
  });
}

void spoil_pages(const Tensors& inputs) {
  const std::vector<double> lengths = inputs.at("kv_lengths").values();
  const Tensor& table = inputs.at("page_table");
  const Shape& pool = inputs.at("k_pages").shape();
  std::set<Shape> used;
  for (int64_t b = 0; b < std::ssize(lengths); ++b) {
    for (int64_t j = 0; j < static_cast<int64_t>(lengths[b]); ++j)
      used.insert({static_cast<int64_t>(table.get(Shape{b, j / pool[1]})), j % pool[1]});
  }
  for (const char* name : {"k_pages", "v_pages", "k_scale", "v_scale"}) {
    if (!inputs.contains(name)) continue;
    const Tensor& tensor = inputs.at(name);
    if (tensor.rank() < 3 || tensor.shape()[0] != pool[0] || tensor.shape()[1] != pool[1]) continue;
    spoil(tensor, [&](const Shape& at) { return !used.contains({at[0], at[1]}); });
  }
  spoil(table, [&](const Shape& at) { return at[1] * pool[1] >= static_cast<int64_t>(lengths[at[0]]); });
}

void spoil_unused(const Draw& draw, const Tensors& inputs) {
  const auto spoil_padding = [&](const char* name, const char* offsets) {
    if (!inputs.contains(offsets)) return;
    const auto end = static_cast<int64_t>(inputs.at(offsets).values().back());
    spoil(inputs.at(name), [&](const Shape& at) { return at[0] >= end; });
  };
  spoil_padding("q", "q_offsets");
  for (const char* name : {"k", "v"}) spoil_padding(name, "kv_offsets");
  if (draw.spec == "paged") return spoil_pages(inputs);
  if (!inputs.contains("kv_lengths")) return;
  const std::vector<double> lengths = inputs.at("kv_lengths").values();
  const size_t rank = inputs.at("k").rank();
  const size_t keys = rank == 4 && draw.options.contains("layout") ? 1 : rank - 2;
  for (const char* name : {"k", "v"}) {
    spoil(inputs.at(name),
          [&](const Shape& at) { return at[keys] >= static_cast<int64_t>(lengths[rank == 2 ? 0 : at[0]]); });
  }
}

// Checking it.

int64_t count_numbers(const Tensor& tensor) {
  return std::ranges::count_if(tensor.values(), [](double value) { return !std::isnan(value); });
}

void check_call(const Draw& draw, const Problem& example, uint64_t seed) {
  Tensors inputs = sample_inputs(example, Sampling::Varied, seed);
  for (auto& [name, tensor] : inputs) tensor = copy_into(draw.layouts.at(name), tensor);
  spoil_unused(draw, inputs);
  Tensors outputs;
  Tensors memory;
  for (const FuncDecl* output : example.algorithm.outputs()) {
    const Placed placed =
        place(output->dtype, example.shape_of(output->shape), draw.layouts.at(output->name));
    outputs.emplace(output->name, placed.view);
    memory.emplace(output->name, placed.memory);
  }
  SCOPED_TRACE(describe(inputs) + describe(outputs));

  const Variant variant = draw.variant();
  const Problem problem = Problem::of(variant, draw.options, inputs, outputs, draw.settings.schedule);
  const Settings settings = fitted(draw.settings, problem);
  run_on_garbage(Kernel(variant, draw.options, settings), inputs, {outputs});
  ASSERT_TRUE(
      match_reference(problem, inputs, outputs, draw.gradients.empty() ? kReferenceSteps : kCheckSteps));
  std::map<std::string, std::vector<double>> results;
  for (const auto& [name, tensor] : outputs) {
    ASSERT_EQ(count_numbers(tensor), tensor.size()) << name << " holds NaN";
    ASSERT_EQ(count_numbers(memory.at(name)), tensor.size()) << "the gaps in " << name << " are written";
    results[name] = tensor.values();
  }

  Settings alone = settings;
  alone.threads = 1;
  for (const auto& [name, tensor] : Kernel(variant, draw.options, alone)(inputs, {outputs}))
    ASSERT_TRUE(tensor.values() == results[name]) << name << " changes with the thread count";
}

void check_draw(uint64_t seed, bool trains) {
  Dice dice(seed);
  const Draw draw = draw_use(dice, trains);
  announce(seed,
           fmt::format("{}{}{} {}", draw.spec, describe(draw.comptime), describe(draw.options),
                       fmt::join(draw.gradients, ",")),
           draw.settings);
  for (int n = 0; n < (trains ? 2 : kShapesPerDraw); ++n)
    check_call(draw, draw_problem(draw, dice), seed + n);
}

TEST(Property, RandomUsesOfEverySpecMatchTheReference) {
  for_each_seed(30, [](uint64_t seed) { check_draw(seed, false); });
}

TEST(Property, RandomGradientsOfEverySpecMatchTheReference) {
  for_each_seed(12, [](uint64_t seed) { check_draw(seed, true); });
}

}  // namespace
}  // namespace attnc::testing
