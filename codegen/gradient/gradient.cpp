#include "attnc/codegen/gradient.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "attnc/codegen/gradient/backpropagate.h"
#include "attnc/codegen/scan/passes.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

using NameList = std::vector<std::string>;
using Funcs = std::vector<FuncDecl>;

bool lists(const NameList& names, const std::string& name) { return std::ranges::count(names, name) > 0; }

NameList input_names(const Algorithm& algorithm) {
  NameList names;
  for (const InputDecl& input : algorithm.inputs) names.push_back(input.name);
  std::ranges::copy_if(algorithm.optional_inputs, std::back_inserter(names),
                       [&](const std::string& name) { return algorithm.find_input(name) == nullptr; });
  return names;
}

/// The spec's own algorithm. Where there are no tensors, asking for an optional input's gradient switches it
/// on.
Algorithm instantiate_original(const Variant& variant, Config config, const NameList& wanted) {
  config.has_others = true;
  for (const std::string& name : config.complete ? NameList{} : wanted) config.inputs.try_emplace(name);
  Algorithm original = variant.instantiate(std::move(config));
  if (original.derivation)
    refuse("{} computes gradients already, and they have none of their own", variant.name);
  return original;
}

/// Refuses an input that matters to the outputs, but only through steps that have no slope.
void require_slope(const Algorithm& algorithm, const std::string& input) {
  const auto is_reached = [&](const FuncDecl* output) {
    return gradient::reaches(algorithm, input, output->name);
  };
  if (std::ranges::any_of(algorithm.outputs(), is_reached)) return;
  const auto carries_it = [&](const Expr& e) {
    return e.op() == Op::Read && gradient::reaches(algorithm, input, e.name());
  };
  const auto is_step = [&](const Expr& e) {
    const bool is_discrete = e.type() == Type::Int || e.type() == Type::Bool;
    return is_discrete && !e.operands().empty() && (e[0].type() == Type::Real || e.op() == Op::Ranked) &&
           any_node(e, carries_it);
  };
  for (const FuncDecl& func : algorithm.funcs) {
    for (const Expr& root : unite({func.value}, func.indices)) {
      for (const Expr& step : collect(root, is_step)) {
        refuse(UserError::Kind::NoGradient,
               "'{}' has no gradient: it reaches '{}' only through '{}', which has no derivative", input,
               func.name, to_string(step));
      }
    }
  }
}

void require_differentiable(const Algorithm& algorithm, const std::string& name) {
  const InputDecl* input = algorithm.find_input(name);
  if (input == nullptr) {
    if (lists(algorithm.optional_inputs, name))
      refuse("the gradient of '{}' is asked for, but that input is not given", name);
    if (algorithm.options.contains(name))
      refuse("'{}' is an option, and only input tensors have gradients", name);
    refuse_unknown("input", name, input_names(algorithm));
  }
  const DTypes floats = float_types();
  if (std::ranges::count(floats, input->dtype) == 0) {
    refuse("'{}' has the type {}, and only f16, bf16, f32 and f64 inputs have gradients", name,
           to_string(input->dtype));
  }
  require_slope(algorithm, name);
}

NameList all_outputs(const Algorithm& algorithm) {
  NameList names;
  for (const FuncDecl* output : algorithm.outputs()) {
    if (output->dtype != DType::I32 && output->dtype != DType::I64) names.push_back(output->name);
  }
  if (names.empty()) refuse("the outputs of {} are all positions, so it has no gradients", algorithm.name);
  return names;
}

/// The outputs whose gradients the caller gives. Where nothing is said, they are the first that each input
/// reaches.
NameList seeded_outputs(const Algorithm& algorithm, const NameList& inputs, const Config& config) {
  NameList seeded = all_outputs(algorithm);
  std::erase_if(seeded,
                [&](const std::string& name) { return !config.inputs.contains(gradient_name(name)); });
  if (!seeded.empty()) return seeded;
  seeded = all_outputs(algorithm);
  NameList firsts = {seeded[0]};
  for (const std::string& input : inputs) {
    const auto first = std::ranges::find_if(
        seeded, [&](const std::string& name) { return gradient::reaches(algorithm, input, name); });
    if (first != seeded.end()) firsts.push_back(*first);
  }
  std::erase_if(seeded, [&](const std::string& name) { return !lists(firsts, name); });
  return seeded;
}

std::set<std::string> tensors_read_by(const FuncDecl& func) {
  std::set<std::string> names;
  for (const Expr& root : unite({func.value, func.initial.defined() ? func.initial : 0}, func.indices)) {
    visit(root, [&](const Expr& e) {
      if (e.op() == Op::Read) names.insert(e.name());
      return true;
    });
  }
  return names;
}

Funcs without_unused(const Funcs& funcs) {
  Funcs used;
  std::set<std::string> read;
  for (const FuncDecl& func : funcs | std::views::reverse) {
    if (func.placement != Placement::Output && !read.contains(func.name)) continue;
    read.merge(tensors_read_by(func));
    used.insert(used.begin(), func);
  }
  return used;
}

Funcs both_passes(const Derivation& derivation, const NameList& accumulated) {
  Algorithm both{.funcs = without_unused(scan::backpropagate(derivation, accumulated))};
  // The gradient of an f64 input is an f64 output, which makes every real f64.
  const DType real = both.real_type();
  for (FuncDecl& func : both.funcs) {
    if (func.placement != Placement::Output && is_float(func.dtype) && size_of(func.dtype) > 2)
      func.dtype = real;
  }
  return both.funcs;
}

/// What a backward pass that runs apart computes: its own funcs, and the operands that those read.
Funcs backward_part(Funcs funcs) {
  std::erase_if(
      funcs, [](const FuncDecl& func) { return !func.is_backward && func.placement != Placement::Operand; });
  return without_unused(funcs);
}

std::set<std::string> read_by_backward(const Funcs& funcs) {
  std::set<std::string> read;
  for (const FuncDecl& func : backward_part(funcs)) read.merge(tensors_read_by(func));
  return read;
}

/// The forward pass cannot know which outputs will bring gradients, so it saves enough for them all.
Funcs forward_pass(Derivation derivation) {
  derivation.outputs = all_outputs(derivation.original);
  Funcs funcs = both_passes(derivation, {});
  const std::set<std::string> needed = read_by_backward(funcs);
  std::erase_if(funcs, [](const FuncDecl& func) { return func.is_backward; });
  for (FuncDecl& func : funcs) {
    if (!needed.contains(func.name) || func.placement == Placement::Operand) continue;
    func.placement = Placement::Output;
    func.is_padded = true;
  }
  return without_unused(funcs);
}

/// Declares the inputs that a derived algorithm has besides the spec's.
class Declarer {
 public:
  Declarer(Algorithm& algorithm, const Config& config) : algorithm_(algorithm), config_(config) {}

  /// `accepted` starts with the type that it has unless the caller says otherwise.
  void declare(const std::string& name, const DTypes& accepted, const Exprs& shape, bool is_needed) {
    if (lists(input_names(algorithm_), name))
      refuse("{} has an input '{}', a name that its gradients need", algorithm_.name, name);
    if (!is_needed) algorithm_.optional_inputs.push_back(name);
    const auto given = config_.inputs.find(name);
    if (given == config_.inputs.end() && !is_needed) return;
    const DType dtype =
        given != config_.inputs.end() ? given->second.dtype.value_or(accepted[0]) : accepted[0];
    if (std::ranges::count(accepted, dtype) == 0)
      refuse("'{}' has the type {}, but it must be {}", name, to_string(dtype),
             accepted.size() > 1 ? "a float type" : to_string(accepted[0]));
    algorithm_.inputs.push_back({name, dtype, shape});
  }

  /// A misspelt name is the likely cause of a missing one, so it is reported first.
  void finish() const {
    const NameList known = input_names(algorithm_);
    for (const auto& [name, info] : config_.inputs) {
      if (!lists(known, name)) refuse_unknown("input", name, known);
    }
    for (const InputDecl& input : algorithm_.inputs) {
      if (config_.complete && !config_.inputs.contains(input.name))
        refuse("the gradients of {} need the input '{}', of shape [{}]", algorithm_.name, input.name,
               to_string(input.shape));
    }
  }

 private:
  Algorithm& algorithm_;
  const Config& config_;
};

void add_backward_pass(Algorithm& algorithm, const Derivation& derivation, const Config& config,
                       Declarer& declarer) {
  const Algorithm& original = derivation.original;
  NameList accumulated = derivation.inputs;
  std::erase_if(accumulated,
                [&](const std::string& name) { return !config.inputs.contains(prior_name(name)); });
  algorithm.funcs = both_passes(derivation, accumulated);
  if (derivation.pass == Pass::Backward) {
    const std::set<std::string> needed = read_by_backward(algorithm.funcs);
    algorithm.funcs = backward_part(algorithm.funcs);
    for (const FuncDecl& func : forward_pass(derivation)) {
      if (func.placement == Placement::Output)
        declarer.declare(func.name, {func.dtype}, func.shape, needed.contains(func.name));
    }
  }
  for (const FuncDecl* output : original.outputs()) {
    DTypes accepted = float_types();
    accepted.insert(accepted.begin(), output->dtype);
    declarer.declare(gradient_name(output->name), accepted, output->shape,
                     lists(derivation.outputs, output->name));
  }
  for (const std::string& name : derivation.inputs) {
    if (original.find_func(gradient_name(name)) != nullptr ||
        original.find_input(gradient_name(name)) != nullptr)
      refuse("{} has a tensor '{}', a name that its gradients need", original.name, gradient_name(name));
    const InputDecl& input = *original.find_input(name);
    declarer.declare(prior_name(name), {input.dtype}, input.shape, false);
  }
}

Algorithm derive(const Variant& variant, const NameList& wanted, Pass pass, const Config& config) {
  Derivation derivation{instantiate_original(variant, config, wanted), pass};
  const Algorithm& original = derivation.original;
  for (const std::string& name : wanted) require_differentiable(original, name);
  for (const FuncDecl* output : original.outputs()) {
    if (output->in_place)
      refuse("{} updates '{}' in place, so it has no gradients", original.name, output->overwrites);
  }
  for (const InputDecl& input : original.inputs) {
    if (lists(wanted, input.name)) derivation.inputs.push_back(input.name);
  }
  Schedule choices = config.pinned;
  for (const FuncDecl& func : original.funcs) choices = choices.over({.softmax = func.schedule.softmax});
  derivation.softmax = choices.softmax.value_or(Weights::Recompute);
  for (FuncDecl& func : derivation.original.funcs) {
    if (func.placement == Placement::Scan && config.pinned.chunk) func.schedule.chunk = config.pinned.chunk;
  }

  Algorithm algorithm = original;
  Declarer declarer(algorithm, config);
  if (pass == Pass::Forward) {
    algorithm.funcs = forward_pass(derivation);
  } else {
    derivation.outputs = seeded_outputs(original, derivation.inputs, config);
    add_backward_pass(algorithm, derivation, config, declarer);
  }
  declarer.finish();
  algorithm.derivation = std::make_shared<const Derivation>(std::move(derivation));
  return algorithm;
}

}  // namespace

Variant with_gradients(Variant variant, std::vector<std::string> inputs, Pass pass) {
  if (inputs.empty()) refuse("the gradients of {} need the name of at least one input", variant.name);
  Variant derived{variant.name, variant.summary};
  derived.derive = [variant = std::move(variant), inputs = std::move(inputs), pass](const Config& config) {
    return derive(variant, inputs, pass, config);
  };
  return derived;
}

}  // namespace attnc
