#include "attnc/dsl/spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/dsl/limits.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/spelling.h"

namespace attnc {
namespace {

bool is_among(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

void check_uniform(const Expr& e, std::string_view role, std::string_view owner) {
  if (any_node(e, [](const Expr& part) { return part.op() == Op::Axis || part.op() == Op::Read; })) {
    refuse("{} of '{}' is '{}', but it may use only dimensions and parameters", role, owner, to_string(e));
  }
}

bool is_index_type(DType dtype) { return dtype == DType::I32 || dtype == DType::I64; }

/// Kernels hold a ranking's positions as reals, which are exact up to 2^24.
void require_few_positions(const Expr& count, Algorithm& algorithm) {
  const Exprs reads = collect(count, [](const Expr& e) { return e.op() == Op::Read || e.op() == Op::Axis; });
  for (const Expr& read : reads) {
    const Expr most = read.op() == Op::Axis ? read.extent() : algorithm.find_input(read.name())->domain.high;
    if (!most.defined())
      refuse("top_k() runs along '{}', so give '{}' a domain", to_string(count), read.name());
    require_few_positions(most, algorithm);
  }
  const Expr condition = count <= 1 << 24;
  const auto is_it = [&](const Requirement& other) { return other.condition.same(condition); };
  if (reads.empty() && std::ranges::none_of(algorithm.requirements, is_it))
    algorithm.requirements.push_back({condition, "top_k() ranks at most 2^24 positions"});
}

void check_rankings(const FuncDecl& func, Algorithm& algorithm) {
  if (is_index_type(func.dtype) && (func.value.op() != Op::ToReal || func.value[0].op() != Op::Ranked)) {
    refuse("the output '{}' has the type {}, but it must be f16, bf16, f32 or f64 unless it is a top_k()",
           func.name, to_string(func.dtype));
  }
  const auto is_run_time = [&](const Expr& e) {
    const auto dim = std::ranges::find(algorithm.dims, e.name(), &DimDecl::name);
    return e.op() == Op::Symbol && (dim == algorithm.dims.end() || !dim->comptime);
  };
  for (const Expr& root : unite({func.value}, func.indices)) {
    visit(root, [&](const Expr& e) {
      if (e.op() != Op::TopK) return true;
      if (any_node(e[3], is_run_time))
        refuse("the k of top_k() is '{}', but it may use only compile-time dimensions", to_string(e[3]));
      require_few_positions(e[0].extent(), algorithm);
      return true;
    });
  }
}

Exprs extents(const std::string& tensor, Exprs shape) {
  if (shape.size() > kMaxRank) refuse("'{}' has {} axes; the limit is {}", tensor, shape.size(), kMaxRank);
  for (Expr& entry : shape) {
    if (entry.op() == Op::Axis) entry = Expr(entry.extent());
    if (entry.type() != Type::Int)
      refuse("an extent of '{}' is '{}', not an integer", tensor, to_string(entry));
    check_uniform(entry, "an extent", tensor);
  }
  return shape;
}

/// The declared shape, cut down to the rank of the given one and with its ones.
Exprs broadcast_shape(Exprs declared, const Shape& given) {
  if (given.size() > declared.size()) return declared;
  declared.erase(declared.begin(), declared.end() - std::ssize(given));
  for (size_t n = 0; n < given.size(); ++n) {
    if (given[n] == 1) declared[n] = 1;
  }
  return declared;
}

void check_domain(const InputDecl& input) {
  const Domain& domain = input.domain;
  if (domain.kind == Domain::Kind::Any) return;
  for (const Expr& limit : {domain.low, domain.high}) check_uniform(limit, "a limit", input.name);
  if (domain.where.type() != Type::Bool)
    refuse("the domain of '{}' is used where '{}', which is not a condition", input.name,
           to_string(domain.where));
  const bool is_for_indices = domain.kind != Domain::Kind::Range;
  const Expr low = domain.kind == Domain::Kind::Slots ? -1 : 0;
  if (is_for_indices && (!domain.low.same(low) || domain.high.type() != Type::Int))
    refuse("the domain of '{}' must be from {} to an integer", input.name, to_string(low));
  if (domain.kind == Domain::Kind::Offsets && (input.shape.size() != 1 || !domain.axes.empty())) {
    refuse("'{}' holds offsets, so it must have one axis, all of which is checked", input.name);
  }
  const auto spans = [](const Expr& axis, const Expr& extent) {
    return axis.op() == Op::Axis && axis.extent().same(extent);
  };
  if (!domain.axes.empty() && !std::ranges::equal(domain.axes, input.shape, spans)) {
    refuse("the domain of '{}' must name one whole axis for each of its own", input.name);
  }
  for (const Expr& axis : subtract(domain.where.free_axes(), domain.axes)) {
    refuse("the domain of '{}' uses '{}', which is not one of its axes", input.name, axis.name());
  }
}

}  // namespace

DTypes float_types() { return {DType::F32, DType::F16, DType::BF16, DType::F64}; }
DTypes index_types() { return {DType::I32, DType::I64}; }

Config Config::of(Options options, const Tensors& tensors) {
  Config config{.options = std::move(options), .complete = true};
  for (const auto& [name, tensor] : tensors) config.inputs[name] = {tensor.dtype(), tensor.shape()};
  return config;
}

Spec::Spec(const std::string& name, Config config)
    : config_(std::move(config)), algorithm_(std::make_shared<Algorithm>()) {
  check_name("a spec", name);
  algorithm_->name = name;
}

void Spec::claim(std::string_view kind, const std::string& name) {
  check_name(kind, name);
  if (is_among(names_, name) || name == "dtype")
    refuse("the spec '{}' uses the name '{}' twice", algorithm_->name, name);
  names_.push_back(name);
}

const Option* Spec::given(std::string_view option) const {
  const auto found = config_.options.find(option);
  return found == config_.options.end() ? nullptr : &found->second;
}

Expr Spec::dim(const std::string& name, const Expr& example) { return declare_dim(name, example, false); }
Expr Spec::comptime(const std::string& name, const Expr& example) { return declare_dim(name, example, true); }

std::optional<int64_t> Spec::given_dim(const std::string& name) const {
  const Option* value = given(name);
  if (value == nullptr) return std::nullopt;
  const int64_t extent = as_int(name, *value);
  if (extent < 0 || extent > kMaxElements) refuse("'{}' is {}, but it must be from 0 to 2^48", name, extent);
  return extent;
}

Expr Spec::declare_dim(const std::string& name, Expr example, bool comptime) {
  claim("a dimension", name);
  const std::optional<int64_t> extent = given_dim(name);
  if (extent) example = *extent;
  check_uniform(example, "the example", name);
  algorithm_->dims.push_back({name, comptime, std::move(example), extent.has_value()});
  return symbol(name);
}

bool Spec::flag(const std::string& name) {
  claim("an option", name);
  const bool value = given(name) != nullptr && as_bool(name, *given(name));
  algorithm_->options[name] = value;
  return value;
}

std::string Spec::choice(const std::string& name, const std::vector<std::string>& choices) {
  claim("an option", name);
  if (choices.empty()) refuse("the option '{}' has nothing to choose from", name);
  for (const std::string& choice : choices) check_choice(choice);
  const std::string typed = given(name) != nullptr ? to_string(*given(name)) : choices[0];
  std::string value = choices[place_of_word(fmt::format("'{}' value", name), typed, choices)];
  algorithm_->options[name] = value;
  return value;
}

Expr Spec::param(const std::string& name, const Expr& fallback) {
  claim("an option", name);
  if (fallback.type() == Type::Bool) refuse("the option '{}' is a switch: declare it with flag()", name);
  check_uniform(fallback, "the default", name);
  Expr value = fallback;
  if (const Option* option = given(name)) value = param_value(name, fallback.type(), *option);
  algorithm_->params.push_back({name, fallback.type(), value});
  algorithm_->options[name] = to_string(value);
  return symbol(name, fallback.type());
}

std::optional<Expr> Spec::optional_param(const std::string& name, Type type) {
  if (given(name) != nullptr) return param(name, Expr::constant(type, 0));
  claim("an option", name);
  algorithm_->options[name] = "";
  return std::nullopt;
}

size_t Spec::rank_of(const std::string& input, size_t fallback) const {
  const auto info = config_.inputs.find(input);
  if (info == config_.inputs.end()) return fallback;
  const std::optional<Shape>& shape = info->second.shape;
  return shape ? shape->size() : fallback;
}

DType Spec::type_of(const std::string& input, const DTypes& accepted) const {
  if (accepted.empty()) refuse("'{}' accepts no type", input);
  const auto accepts = [&](DType dtype) { return std::ranges::find(accepted, dtype) != accepted.end(); };
  const auto info = config_.inputs.find(input);
  std::optional<DType> dtype = info == config_.inputs.end() ? std::nullopt : info->second.dtype;
  if (!dtype) {
    dtype = given("dtype") != nullptr ? parse_dtype(to_string(*given("dtype"))) : DType::F32;
    return accepts(*dtype) ? *dtype : accepted[0];
  }
  if (accepts(*dtype)) return *dtype;
  std::vector<std::string_view> names;
  for (const DType other : accepted) names.push_back(to_string(other));
  refuse("'{}' has the type {}, but it must be {}", input, to_string(*dtype), fmt::join(names, " or "));
}

Input Spec::input(const std::string& name, const Exprs& shape, const InputTraits& traits) {
  claim("an input", name);
  InputDecl decl{
      name,           type_of(name, traits.types), extents(name, shape), traits.domain, traits.broadcast,
      traits.examples};
  if (const auto info = config_.inputs.find(name); info != config_.inputs.end() && traits.broadcast) {
    if (const std::optional<Shape>& actual = info->second.shape)
      decl.shape = broadcast_shape(decl.shape, *actual);
  }
  check_domain(decl);
  if (decl.examples.kind != Domain::Kind::Any) {
    for (const Expr& limit : {decl.examples.low, decl.examples.high})
      check_uniform(limit, "a limit of the examples", name);
  }
  algorithm_->inputs.push_back(decl);
  return {std::move(decl), shape.size()};
}

std::optional<Input> Spec::optional_input(const std::string& name, const Exprs& shape,
                                          const InputTraits& traits) {
  algorithm_->optional_inputs.push_back(name);
  if (config_.inputs.contains(name)) return input(name, shape, traits);
  claim("an input", name);
  return std::nullopt;
}

Func Spec::output(const std::string& name, DType dtype, const Exprs& shape) {
  return declare_func(name, Placement::Output, dtype, shape);
}

Func Spec::update(const std::string& name, const Input& input) {
  const InputDecl& old = input.decl_;
  if (!is_float(old.dtype) && old.dtype != DType::I8)
    refuse("'{}' has the type {}, but only floats and i8 can be updated", old.name, to_string(old.dtype));
  if (old.broadcast) refuse("'{}' may be broadcast, so it cannot be updated", old.name);
  Func func = output(name, DType::F32, old.shape).overwrites(old.name);
  func.decl().dtype = old.dtype;
  func.decl().in_place = true;
  return func;
}

Func Spec::func(const std::string& name, const Exprs& shape) { return func(name, DType::F32, shape); }

Func Spec::func(const std::string& name, DType dtype, const Exprs& shape) {
  return declare_func(name, Placement::Auto, dtype, shape);
}

Scan Spec::scan(const std::string& name, const Axis& time, const Exprs& axes, const Expr& initial) {
  const Exprs all = unite({time}, axes);
  if (all.size() != axes.size() + 1 ||
      !std::ranges::all_of(axes, [](const Expr& e) { return e.op() == Op::Axis; }))
    refuse("the scan '{}' must be over distinct axes, not [{}] along '{}'", name, to_string(axes),
           time.name());
  for (const Expr& axis : subtract(free_axes({initial, time.extent()}), axes))
    refuse("the start or the length of the scan '{}' uses '{}', which is not an axis of its state", name,
           axis.name());
  if (all.size() > kMaxRank)
    refuse("the scan '{}' has {} axes; the limit is {}", name, axes.size(), kMaxRank - 1);
  const Func func = declare_func(name, Placement::Scan, DType::F32, axes);
  FuncDecl& decl = func.decl();
  decl.shape.insert(decl.shape.begin(), time.extent());
  decl.initial = to_real(initial);
  return {func, time, axes};
}

Func Spec::declare_func(const std::string& name, Placement placement, DType dtype, const Exprs& shape) {
  const DTypes allowed = float_types();
  const bool lists_positions = placement == Placement::Output && is_index_type(dtype);
  if (!lists_positions && std::ranges::find(allowed, dtype) == allowed.end()) {
    refuse("the {} '{}' has the type {}, but it must be f16, bf16, f32 or f64",
           placement == Placement::Output ? "output" : "func", name, to_string(dtype));
  }
  // A flag leaves no symbol behind, so it may share its name with the output that it switches on.
  const auto option = algorithm_->options.find(name);
  const bool follows_flag =
      option != algorithm_->options.end() && std::holds_alternative<bool>(option->second);
  if (!follows_flag || is_among(declared_funcs_, name)) claim("a func", name);
  declared_funcs_.push_back(name);
  return {algorithm_, {.name = name, .placement = placement, .dtype = dtype, .shape = extents(name, shape)}};
}

void Spec::require(const Expr& condition, std::string message) {
  if (condition.type() != Type::Bool) refuse("the requirement '{}' is not a condition", to_string(condition));
  check_uniform(condition, "a requirement", algorithm_->name);
  algorithm_->requirements.push_back({condition, std::move(message)});
}

Algorithm Spec::finish() const {
  Algorithm algorithm = *algorithm_;
  check_limits(algorithm);
  std::vector<std::string> options = {"dtype"};
  for (const auto& [name, value] : algorithm.options) options.push_back(name);
  for (const DimDecl& dim : algorithm.dims) options.push_back(dim.name);
  for (const auto& [name, value] : config_.options) {
    if (!is_among(options, name)) refuse_unknown("option", name, options);
  }
  std::vector<std::string> inputs;
  for (const InputDecl& input : algorithm.inputs) inputs.push_back(input.name);
  for (const std::string& name : algorithm.optional_inputs) {
    if (!is_among(inputs, name)) inputs.push_back(name);
  }
  for (const auto& [name, info] : config_.inputs) {
    if (!is_among(inputs, name) && !config_.has_others) refuse_unknown("input", name, inputs);
  }
  for (const InputDecl& input : algorithm.inputs) {
    if (config_.complete && !config_.inputs.contains(input.name)) {
      refuse("{} needs the input '{}', of shape [{}]", algorithm.name, input.name, to_string(input.shape));
    }
  }
  for (const std::string& name : declared_funcs_) {
    if (algorithm.find_func(name) == nullptr) refuse("'{}' is declared but never defined", name);
  }
  for (const FuncDecl& func : algorithm.funcs) {
    if (func.overwrites.empty()) continue;
    if (!is_among(inputs, func.overwrites)) refuse_unknown("input to overwrite", func.overwrites, inputs);
    if (std::ranges::count(algorithm.funcs, func.overwrites, &FuncDecl::overwrites) > 1)
      refuse("'{}' is overwritten by two outputs", func.overwrites);
    const auto is_read = [&](const std::string& name) {
      return std::ranges::any_of(algorithm.funcs, [&](const FuncDecl& reader) { return reader.reads(name); });
    };
    if (func.in_place && is_read(func.overwrites) && is_read(func.name))
      refuse("'{0}' is updated in place, so the spec may read '{0}' or '{1}', but not both", func.overwrites,
             func.name);
  }
  for (const FuncDecl& func : algorithm.funcs) check_rankings(func, algorithm);
  if (algorithm.outputs().empty()) refuse("the spec '{}' has no output", algorithm.name);
  if (const Option* wanted = given("dtype")) {
    const DType dtype = parse_dtype(to_string(*wanted));
    const InputDecl* lead = algorithm.lead_input();
    if (lead != nullptr && lead->dtype != dtype && algorithm.inputs[0].dtype != dtype)
      refuse("'dtype' is {}, but '{}' has the type {}", to_string(dtype), lead->name, to_string(lead->dtype));
  }
  for (FuncDecl& func : algorithm.funcs) {
    if (func.placement != Placement::Output && size_of(func.dtype) > 2) func.dtype = algorithm.real_type();
  }
  return algorithm;
}

Algorithm Variant::instantiate(Config config) const {
  if (derive) return derive(std::move(config));
  Spec spec(name, std::move(config));
  define(spec);
  return spec.finish();
}

}  // namespace attnc
