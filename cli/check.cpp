// `attnc check`.

#include "attnc/runtime/check.h"

#include <fmt/format.h>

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

}  // namespace

Report check_kernel(const Arguments& arguments) {
  const Example example = Example::of(arguments.request, arguments.schedule);
  const Kernel kernel(example.variant, example.options, kernel_settings_of(arguments));
  example.require_memory();
  const Tensors inputs = sample_inputs(example.problem, Sampling::Varied, arguments.seed);
  thin_gradients(example.problem, inputs);

  std::vector<Row> rows = {{"output", "error", "worst", "tolerance", "compared"}};
  Json::Members outputs;
  std::string failure;
  for (const OutputCheck& check :
       check_outputs(example.problem, inputs, kernel(spare_inputs(example.problem, inputs)))) {
    rows.push_back(to_row(check));
    outputs.emplace_back(check.name, to_json(check));
    if (!check.passed()) failure += "\n  " + to_string(check);
  }
  return {example.title() + "\n" + format_table(rows),
          Json::object({{"spec", example.variant.name},
                        {"dimensions", dimensions_of(example.problem)},
                        {"seed", arguments.seed},
                        {"passed", failure.empty()},
                        {"outputs", Json::object(outputs)}}),
          failure.empty() ? "" : "the kernel disagrees with the reference" + failure};
}

}  // namespace attnc::cli
