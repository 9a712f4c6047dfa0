#include "attnc/runtime/problem.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "attnc/codegen/algorithm/bind.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

Exprs symbols_in(const Expr& e) {
  return collect(e, [](const Expr& part) { return part.op() == Op::Symbol; });
}

/// Gives each dimension that has no value its example, and each parameter its value, and checks the
/// requirements.
void complete(Problem& problem) {
  const Algorithm& algorithm = problem.algorithm;
  for (const DimDecl& dim : algorithm.dims) {
    if (problem.symbols.contains(dim.name)) continue;
    problem.symbols[dim.name] = std::clamp(evaluate(dim.example, problem.symbols), 0.0, 0x1p53);
  }
  for (const ParamDecl& param : algorithm.params)
    problem.symbols[param.name] = evaluate(param.value, problem.symbols);
  for (const auto& [condition, message] : algorithm.requirements) {
    if (evaluate(condition, problem.symbols) != 0) continue;
    std::vector<std::string> found;
    for (const Expr& used : symbols_in(condition))
      found.push_back(fmt::format("{} is {}", used.name(), problem.symbols.at(used.name())));
    refuse("{}, but {}", message, fmt::join(found, " and "));
  }
}

/// Checks tensors' shapes, and remembers where each dimension came from so that a mismatch can name both
/// sides.
class ShapeChecker {
 public:
  ShapeChecker(Problem& problem, const Tensors& inputs)
      : problem_(problem), inputs_(inputs), sources_(find_dim_sources(problem.algorithm)) {}

  static void check_rank(const std::string& name, const Tensor& tensor, const Exprs& shape, bool broadcast) {
    if (tensor.rank() == shape.size()) return;
    refuse("'{}' has {} axes, but it must have {}{}: [{}]\n  {}: {}", name, tensor.rank(),
           broadcast ? "at most " : "", shape.size(), to_string(shape), name, describe(tensor));
  }

  void solve_dims() {
    for (const DimSource& source : sources_) {
      const int64_t extent = inputs_.at(source.input).shape()[source.axis];
      const int64_t value = source.solve(extent, problem_.symbols);
      if (value < 0) {
        refuse("'{}' has {} on axis {}, too few for {}", source.input, extent, source.axis,
               to_string(problem_.algorithm.find_input(source.input)->shape[source.axis]));
      }
      const DimDecl& dim = *std::ranges::find(problem_.algorithm.dims, source.dim, &DimDecl::name);
      if (dim.given && dim.example.integer() != value) {
        refuse("the option '{}' is {}, but '{}' makes it {}", dim.name, dim.example.integer(), source.input,
               value);
      }
      problem_.symbols[source.dim] = static_cast<double>(value);
    }
  }

  void check(const std::string& name, const Tensor& tensor, const Exprs& shape, bool broadcast) const {
    const Shape wanted = problem_.shape_of(shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (tensor.shape()[axis] == wanted[axis]) continue;
      std::string reason = fmt::format("it must have {}", wanted[axis]);
      std::string shapes;
      for (const DimSource& source : sources_) {
        if (!contains(symbols_in(shape[axis]), symbol(source.dim)) || source.input == name) continue;
        if (shape[axis].op() == Op::Symbol && source.rest.is(0))
          reason = fmt::format("'{}' has {}", source.input, wanted[axis]);
        shapes += fmt::format("{}: {}    ", source.input, describe(inputs_.at(source.input)));
      }
      refuse("'{}' has {} on axis {} ({}), but {}{}\n  {}{}: {}", name, tensor.shape()[axis], axis,
             to_string(shape[axis]), reason, broadcast ? "; only an extent of 1 is broadcast" : "", shapes,
             name, describe(tensor));
    }
    if (tensor.size() > 0 && tensor.data() == nullptr) refuse("'{}' has a null address", name);
    if (tensor.size() > 0 && reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) != 0) {
      refuse("'{}' is not aligned to its {}-byte elements", name, size_of(tensor.dtype()));
    }
    problem_.strides.add(name, tensor);
  }

 private:
  Problem& problem_;
  const Tensors& inputs_;
  std::vector<DimSource> sources_;
};

const FuncDecl& find_output(const Algorithm& algorithm, const std::string& name) {
  std::vector<std::string> known;
  for (const FuncDecl* output : algorithm.outputs()) {
    if (output->name == name) return *output;
    known.push_back(output->name);
  }
  refuse_unknown("output", name, known);
}

/// Adds the inputs that are updated in place.
Tensors with_updates(Tensors outputs, const Tensors& inputs, const Algorithm& algorithm) {
  for (const FuncDecl* output : algorithm.outputs()) {
    if (!output->in_place) continue;
    const Tensor& input = inputs.at(output->overwrites);
    if (!outputs.emplace(output->name, input).first->second.is(input))
      refuse("'{}' is written in place in '{}', so it cannot be another tensor", output->name,
             output->overwrites);
  }
  return outputs;
}

Device common_device(const Tensors& inputs, const Tensors& outputs) {
  const Tensors::value_type* first = nullptr;
  for (const Tensors* tensors : {&inputs, &outputs}) {
    for (const auto& entry : *tensors) {
      if (first == nullptr) first = &entry;
      if (entry.second.device() == first->second.device()) continue;
      refuse("'{}' is on {}, but '{}' is on {}; the tensors of a call must lie together", entry.first,
             to_string(entry.second.device()), first->first, to_string(first->second.device()));
    }
  }
  return first != nullptr ? first->second.device() : Device{};
}

}  // namespace

Problem Problem::of(const Variant& variant, const Options& options, const Tensors& inputs,
                    const Tensors& outputs, const Schedule& pinned) {
  Config config = Config::of(options, inputs);
  config.pinned = pinned;
  Problem problem{variant.instantiate(std::move(config))};
  const Algorithm& algorithm = problem.algorithm;
  problem.device = common_device(inputs, outputs);
  ShapeChecker checker(problem, inputs);
  for (const InputDecl& input : algorithm.inputs) {
    ShapeChecker::check_rank(input.name, inputs.at(input.name), input.shape, input.broadcast);
  }
  checker.solve_dims();
  complete(problem);
  for (const InputDecl& input : algorithm.inputs)
    checker.check(input.name, inputs.at(input.name), input.shape, input.broadcast);
  for (const auto& [name, tensor] : with_updates(outputs, inputs, algorithm)) {
    const FuncDecl& output = find_output(algorithm, name);
    if (tensor.dtype() != output.dtype) {
      refuse("'{}' has the type {}, but it must be {}", name, to_string(tensor.dtype()),
             to_string(output.dtype));
    }
    ShapeChecker::check_rank(name, tensor, output.shape, false);
    checker.check(name, tensor, output.shape, false);
    for (size_t axis = 0; axis < tensor.rank(); ++axis) {
      if (classify_stride(tensor, axis) == Stride::Zero)
        refuse("the output '{}' has stride 0 on axis {}", name, axis);
    }
  }
  return problem;
}

Problem Problem::example(const Variant& variant, Config config) {
  Problem problem{variant.instantiate(std::move(config))};
  complete(problem);
  for (const InputDecl& input : problem.algorithm.inputs) {
    if (!input.shape.empty())
      problem.strides.add_length(input.name, problem.shape_of(input.shape).back(), input.dtype);
  }
  return problem;
}

Shape Problem::shape_of(const Exprs& shape) const { return evaluate_shape(shape, symbols); }

Shape evaluate_shape(const Exprs& shape, const Symbols& symbols) {
  Shape extents;
  extents.reserve(shape.size());
  for (const Expr& extent : shape)
    extents.push_back(static_cast<int64_t>(std::clamp(evaluate(extent, symbols), -1.0, 0x1p62)));
  return extents;
}

}  // namespace attnc
