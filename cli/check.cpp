// `attnc check`.

#include "attnc/runtime/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "attnc/codegen/gradient.h"
#include "attnc/runtime/inspect.h"
#include "attnc/runtime/kernel.h"
#include "attnc/runtime/samples.h"
#include "commands.h"
#include "request.h"
#include "text.h"

namespace attnc::cli {
namespace {

Json to_json(const OutputCheck& check) {
  return Json::object({{"passed", check.passed()},
                       {"error", check.error},
                       {"worst_error", check.worst_error},
                       {"tolerance", check.tolerance},
                       {"worst_index", check.worst_index},
                       {"found", check.found},
                       {"wanted", check.wanted},
                       {"compared", check.compared},
                       {"size", check.size},
                       {"directions", check.directions}});
}

Row to_row(const OutputCheck& check) {
  return {check.name,
          fmt::format("{:.1e}", check.error),
          fmt::format("{:.1e}", check.worst_error),
          fmt::format("{:.0e}", check.tolerance),
          check.directions > 0 ? fmt::format("{} slopes", check.directions)
                               : fmt::format("{} of {}", check.compared, check.size),
          check.passed() ? "ok" : "FAILED"};
}

/// The same problem with another part of the training step.
Problem in_pass(const Example& example, Pass pass) {
  const Problem called = example.as_called();
  const Derivation& derivation = *called.algorithm.derivation;
  const Variant original{.name = example.variant.name,
                         .derive = [&](const Config&) { return derivation.original; }};
  Config config{.pinned = example.config.pinned};
  if (pass != Pass::Forward) config.inputs = example.config.inputs;
  return Problem::example(with_gradients(original, derivation.inputs, pass), config);
}

/// Those of `tensors` that a problem reads.
Tensors inputs_of(const Problem& problem, Tensors tensors) {
  std::erase_if(tensors,
                [&](const auto& named) { return problem.algorithm.find_input(named.first) == nullptr; });
  return tensors;
}

/// Every output against the reference, and every gradient against finite differences.
std::vector<OutputCheck> run_checks(const Example& example, const Arguments& arguments) {
  const Settings settings = kernel_settings_of(arguments);
  const Kernel kernel(example.variant, example.options, settings);
  example.require_memory();
  const Derivation* derivation = example.problem.algorithm.derivation.get();
  const bool is_backward = derivation != nullptr && derivation->pass == Pass::Backward;
  const Problem whole = is_backward ? in_pass(example, Pass::Both) : example.problem;
  Tensors tensors = sample_inputs(whole, Sampling::Varied, arguments.seed);
  thin_gradients(whole, tensors);
  if (is_backward) {
    // Its gradients mean something only if it gets what the forward pass really saves.
    const Problem forward = in_pass(example, Pass::Forward);
    const Variant saving{.name = example.variant.name,
                         .derive = [&](const Config&) { return forward.algorithm; }};
    tensors.merge(Kernel(saving, {}, {.target = settings.target})(inputs_of(forward, tensors)));
  }
  const Tensors inputs = inputs_of(example.problem, tensors);
  const Tensors outputs = kernel(spare_inputs(example.problem, inputs));
  std::vector<OutputCheck> checks = check_outputs(example.problem, inputs, outputs);
  allow_for(plan_as_built(Planner(example.problem, settings)).schedule(), example.problem, checks);
  const bool has_gradients = derivation != nullptr && derivation->pass != Pass::Forward;
  if (has_gradients && std::ranges::count(checks, 0, &OutputCheck::directions) == std::ssize(checks))
    std::ranges::copy(check_gradients(whole, tensors, outputs), std::back_inserter(checks));
  return checks;
}

}  // namespace

Report check_kernel(const Arguments& arguments) {
  const Example example = Example::of(arguments.request, arguments.schedule);
  std::vector<Row> rows = {{"output", "error", "worst", "tolerance", "compared"}};
  // A gradient may be compared in both ways. It is listed with the one that it fails, or else with its
  // slopes.
  std::vector<OutputCheck> listed;
  std::string failure;
  for (const OutputCheck& check : run_checks(example, arguments)) {
    rows.push_back(to_row(check));
    if (!check.passed()) failure += "\n  " + to_string(check);
    const auto earlier = std::ranges::find(listed, check.name, &OutputCheck::name);
    if (earlier == listed.end()) {
      listed.push_back(check);
    } else if (earlier->passed()) {
      *earlier = check;
    }
  }
  Json::Members outputs;
  for (const OutputCheck& check : listed) outputs.emplace_back(check.name, to_json(check));
  return {example.title() + "\n" + format_table(rows),
          Json::object({{"spec", example.variant.name},
                        {"dimensions", dimensions_of(example.problem)},
                        {"seed", arguments.seed},
                        {"passed", failure.empty()},
                        {"outputs", Json::object(outputs)}}),
          failure.empty() ? "" : "the kernel disagrees with the reference" + failure};
}

}  // namespace attnc::cli
