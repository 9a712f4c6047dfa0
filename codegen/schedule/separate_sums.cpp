#include "attnc/codegen/schedule/separate_sums.h"

#include <utility>

#include "attnc/dsl/rewrite.h"

namespace attnc {

int64_t summed_columns(const Stage& stage) {
  int64_t width = 0;
  for (const Expr& sum : stage.reductions()) {
    for (const Expr& axis : intersect(stage.columns, sum.free_axes())) width += axis.extent().integer();
  }
  return width;
}

void separate_sums(Pipeline& pipeline, int64_t most_columns) {
  for (Stage& stage : std::exchange(pipeline.stages, {})) {
    if (!stage.is_backward || stage.stores.size() < 2 || !stage.side_sums.empty() ||
        summed_columns(stage) <= most_columns) {
      pipeline.stages.push_back(std::move(stage));
      continue;
    }
    for (const Store& store : stage.stores) {
      Stage& own = pipeline.stages.emplace_back(stage_for(store));
      own.is_backward = true;
      own.schedule = stage.schedule;
      own.notes = stage.notes;
      own.notes.emplace_back(
          "it is apart from the other sums over these scores, which together outgrow the registers");
    }
  }
}

}  // namespace attnc
