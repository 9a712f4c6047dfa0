// Choices that name a stage, as "grad_q.tile_rows=64" does.

#include "attnc/codegen/schedule/stage_choices.h"

#include <algorithm>

#include "attnc/dsl/error.h"

namespace attnc {
namespace {

/// One schedule serves inference and both passes of training, whose kernels each have some of the stages.
bool may_be_in_another_pass(const std::string& tensor, const Algorithm& algorithm) {
  const Derivation* derivation = algorithm.derivation.get();
  if (derivation == nullptr) return tensor.starts_with(gradient_name(""));
  return derivation->pass == Pass::Forward ||
         (derivation->pass == Pass::Backward && derivation->original.find_func(tensor) != nullptr);
}

}  // namespace

Schedule choices_for(const Stage& stage, bool is_main, const Schedule& schedule) {
  Schedule own = is_main ? schedule.unqualified() : Schedule{};
  if (schedule.by_stage.empty() || stage.is_padding()) return own;
  for (const Store& store : stage.stores) own = schedule.of_stage(store.target.name()).over(own);
  return own;
}

Schedule Plan::schedule() const {
  Schedule whole = pipeline.stages[main].schedule;
  whole.by_stage = choices.pinned.over(choices.tuned).by_stage;
  return whole;
}

std::string name_of(const Stage& stage, const Algorithm& algorithm) {
  for (const Store& store : stage.stores) {
    const FuncDecl* func = algorithm.find_func(store.target.name());
    if (func != nullptr && func->placement == Placement::Output) return func->name;
  }
  return stage.stores[0].target.name();
}

void check_stage_names(const Schedule& pinned, const Pipeline& pipeline) {
  std::vector<std::string> known;
  for (const Stage& stage : pipeline.stages) {
    if (stage.is_padding()) continue;
    for (const Store& store : stage.stores) known.push_back(store.target.name());
  }
  for (const auto& [tensor, choices] : pinned.by_stage) {
    if (std::ranges::count(known, tensor) == 0 && !may_be_in_another_pass(tensor, pipeline.algorithm))
      refuse_unknown("stage", tensor, known);
  }
}

}  // namespace attnc
