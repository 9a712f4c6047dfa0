#include "attnc/codegen/tile/tile_stage.h"

#include <bit>

#include "attnc/codegen/tile/stage_tiler.h"

namespace attnc {

std::vector<TileWalk> walk_tiles(const Plan& plan, Program program) {
  std::vector<TileWalk> walks;
  for (Tiling& tiling : tilings_of(plan, plan.main, program)) {
    tiling.is_serial = false;
    walks.push_back(StageTiler(plan.pipeline.stages[plan.main], tiling, program).walk());
  }
  return walks;
}

void tile_stage(const Plan& plan, size_t place, Program& program) {
  const Stage& stage = plan.pipeline.stages[place];
  for (Tiling& tiling : tilings_of(plan, place, program)) {
    if (tiles_scores(stage, tiling) && tiling.image.empty())
      tiling.brackets = tabulate_ranges(stage, place, tiling.rows, tiling.step, program);
    if (program.slab.defined()) tiling.slabs = slabs_of(plan, place);
    const bool reads_slabs = tiling.slabs && tiling.slabs->are_read();
    if (reads_slabs) tiling.splits = 1;
    if (!tiling.splits.defined()) {
      program.kernels.push_back(StageTiler(stage, tiling, program).whole());
      continue;
    }
    if (stage.schedule.split_total) share_splits(tiling, stage, program.algorithm);
    std::vector<std::string> partials;
    program.kernels.push_back(StageTiler(stage, tiling, program).partial(partials));
    Tiling merging = tiling;
    merging.lanes = Lanes::Width;
    merging.is_serial = false;
    if (reads_slabs) merging.slabs.reset();
    if (merging.sharing) merging.sharing->is_grid = false;
    if (stage.strategy.merges_single_rows) {
      merging.rows = 1;
      merging.warps = static_cast<int64_t>(
          std::bit_ceil(static_cast<uint64_t>(stage.schedule.tile_splits.value_or(1) + 7) / 8));
    }
    program.kernels.push_back(StageTiler(stage, merging, program).merge(partials));
  }
}

}  // namespace attnc
