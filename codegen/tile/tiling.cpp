#include "attnc/codegen/tile/tiling.h"

#include <algorithm>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/shares.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

Expr split_count(const Stage& stage, bool runtime_splits, Program& program) {
  const Schedule& schedule = stage.schedule;
  if (schedule.split_length)
    return ceil_div(max(stage.stream[stage.split_level].extent(), 0), *schedule.split_length);
  const int64_t count = schedule.split_total.value_or(schedule.splits.value_or(1));
  if (count == 1) return {};
  if (!runtime_splits) return count;
  program.default_splits = count;
  return program.splits = natural(program.names.fresh("splits"));
}

}  // namespace

bool tiles_scores(const Stage& stage, const Tiling& tiling) {
  return tiling.lanes == Lanes::Rows && !stage.rows.empty() && !stage.stream.empty() && stage.tiles_stream;
}

void share_splits(Tiling& tiling, const Stage& stage, const Algorithm& algorithm) {
  const Expr sequence = sequence_of_stream(stage, algorithm);
  Expr others = 1;
  for (const Expr& axis : subtract(stage.tasks, {sequence})) others = others * axis.extent();
  tiling.splits = simplify(max(tiling.splits / max(others, 1), 1));

  const Expr rows = stage.row_count();
  const auto runs = tiling.most_rows.defined() ? std::nullopt : packed_runs(rows, algorithm);
  const Expr all_tiles =
      runs ? runs->total / tiling.rows + sequence.extent()
           : ceil_div(tiling.most_rows.defined() ? tiling.most_rows : max(rows, 0), tiling.rows) *
                 sequence.extent();
  tiling.sharing = {.sequence = sequence,
                    .rows = rows.is_const() ? std::min(rows.integer(), tiling.rows) : tiling.rows,
                    .tiles = simplify(select(tiling.applies, ceil_div(max(rows, 0), tiling.rows), 0)),
                    .places = simplify(tiling.splits + all_tiles)};
}

std::vector<Tiling> tilings_of(const Plan& plan, size_t place, Program& program) {
  const Stage& stage = plan.pipeline.stages[place];
  const Machine& machine = plan.machine;
  const Store& widest = *std::ranges::max_element(
      stage.stores, {}, [](const Store& store) { return store.target.free_axes().size(); });
  const std::string name = (stage.is_padding() ? "pad_" : "compute_") + widest.target.name();
  const Lanes lanes = stage.schedule.lanes.value_or(Lanes::Width);
  const int64_t rows = stage.schedule.tile_rows.value_or(1);
  const int64_t step = stage.schedule.tile_stream.value_or(1);
  const int64_t warps = stage.schedule.warps.value_or(1);
  const Expr splits = split_count(stage, place == plan.main, program);

  std::vector<Tiling> tilings = {{.stage = place,
                                  .name = name,
                                  .lanes = lanes,
                                  .rows = rows,
                                  .step = step,
                                  .warps = warps,
                                  .splits = splits}};
  if (lanes == Lanes::Mixed) {
    const int64_t most = std::max(kFewRows, stage.row_multiple());
    const Expr few = stage.row_count() <= most;
    const int64_t few_step = stage.schedule.few_stream.value_or(1);
    // A large group of heads fills the lanes by itself, and still gains by splitting.
    const bool is_wide = most > kFewRows;
    tilings = {{place, name + "_many", Lanes::Rows, rows, step, warps, !few},
               {place, name + "_few", is_wide ? Lanes::Rows : Lanes::Width,
                !is_wide                          ? few_rows_tile(stage, machine)
                : stage.strategy.narrows_few_rows ? std::min(rows, most)
                                                  : rows,
                few_step, stage.schedule.few_warps.value_or(1), few, most, splits}};
  }
  std::erase_if(tilings, [](const Tiling& tiling) { return simplify(tiling.applies).is(false); });
  for (Tiling& tiling : tilings) {
    const bool shares_sums = stage.strategy.side_sums != Strategy::Sharing::OneTask;
    tiling.is_serial = !stage.side_sums.empty() && !shares_sums;
    // Tasks that add to the same sums must take the same steps, so they get no boxes of their own.
    if (!tiles_scores(stage, tiling) || (shares_sums && !stage.side_sums.empty())) continue;
    tiling.image = image_of(stage);
    // A merge finds a split's rows by their order, and packed runs place their tiles by it.
    tiling.has_patches = !tiling.image.empty() && !tiling.splits.defined() &&
                         stage.row_count().free_axes().empty() &&
                         tiling.rows % stage.rows_per_position() == 0;
  }
  return tilings;
}

}  // namespace attnc
