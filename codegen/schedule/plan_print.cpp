#include <fmt/format.h>

#include "attnc/codegen/plan.h"
#include "attnc/dsl/print.h"

namespace attnc {
namespace {

std::string print_axes(std::string_view role, const Exprs& axes) {
  if (axes.empty()) return "";
  std::string text;
  for (const Expr& axis : axes) {
    text += fmt::format("{}{} < {}", text.empty() ? "" : ", ", axis.name(), to_string(axis.extent()));
  }
  return fmt::format("  {}: {}\n", role, text);
}

std::string_view origin_of(const std::string& choice, const Plan& plan, size_t stage) {
  const auto makes = [&](const Schedule& source) { return source.choices().contains(choice); };
  const Stage& own = plan.pipeline.stages[stage];
  const bool is_for_all = choice == "batch_invariant" || choice == "copies";
  if (makes(choices_for(own, stage == plan.main || is_for_all, plan.choices.pinned))) return "pinned";
  if (makes(choices_for(own, stage == plan.main, plan.choices.tuned))) return "tuned";
  return makes(plan.written[stage]) ? "pinned by the spec" : "estimated";
}

}  // namespace

std::string print_schedule(const Plan& plan) {
  std::string text;
  if (!plan.choices.borrowed_from.empty())
    text += fmt::format("note: the tuned choices are borrowed from {}\n", plan.choices.borrowed_from);
  for (size_t n = 0; n < plan.pipeline.stages.size(); ++n) {
    const Stage& stage = plan.pipeline.stages[n];
    text += fmt::format("stage {} {}", n + 1,
                        stage.is_padding() ? "pads"
                        : stage.sorts      ? "sorts"
                                           : "computes");
    for (const Store& store : stage.stores)
      text += (&store == stage.stores.data() ? " " : ", ") + store.target.name();
    text += "\n";
    if (stage.is_padding()) continue;
    for (const std::string& note : stage.notes) text += fmt::format("  note: {}\n", note);
    text += print_axes("tasks", stage.tasks) + print_axes("rows", stage.rows) +
            print_axes("columns", stage.tiled_column.defined() ? Exprs{stage.tiled_column} : stage.columns) +
            print_axes("stream", stage.stream) +
            print_axes("scan", stage.scan ? Exprs{stage.scan->time()} : Exprs{});
    for (const SideSum& sum : stage.side_sums)
      text += fmt::format("  adds to {}, a tile of rows after another\n", sum.target.name());
    for (const auto& [choice, value] : stage.schedule.choices()) {
      text += fmt::format("  {}={} ({})\n", choice, to_string(value), origin_of(choice, plan, n));
    }
  }
  return text;
}

}  // namespace attnc
