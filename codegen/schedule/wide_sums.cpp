#include "attnc/codegen/schedule/wide_sums.h"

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

void tile_wide_sum(Stage& stage, int64_t most_columns) {
  if (stage.columns.size() != 1 || stage.scores().empty() || !stage.side_sums.empty()) return;
  const int64_t width = stage.columns[0].extent().integer();
  if (width <= most_columns || width % most_columns != 0) return;
  stage.tiled_column = std::exchange(stage.columns, {})[0];
  stage.schedule.tile_columns = most_columns;
  stage.notes.emplace_back(
      "its columns outgrow the registers, so each tile of them computes the scores again");
}

}  // namespace attnc
