#include "attnc/codegen/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "attnc/codegen/bounds.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Tasks per core that even out the cores' finishing times.
constexpr double kTasksPerCore = 4;
/// Streamed positions below which a split costs more to start and merge than it saves.
constexpr double kShortestSplit = 256;
constexpr int64_t kWideStep = 128;
constexpr int64_t kInvariantSplitLength = 1024;

/// A stage's typical extents.
struct Workload {
  double tasks = 1;
  double rows = 1;
  double stream = 1;
  bool ragged_rows = false;
};

double typical_extent(const Expr& axis, const Algorithm& algorithm, const Symbols& sizes) {
  const Expr most = limits(axis.extent(), algorithm).high;
  // An extent may also come from a parameter, or from an input with no domain.
  const auto is_unknown = [&](const Expr& e) { return e.op() == Op::Symbol && !sizes.contains(e.name()); };
  double extent = most.defined() && !any_node(most, is_unknown) ? evaluate(most, sizes) : kShortestSplit;
  // Runs that are packed end to end share their total.
  const auto is_offset = [&](const Expr& e) {
    return e.op() == Op::Read && algorithm.find_input(e.name())->domain.kind == Domain::Kind::Offsets;
  };
  if (any_node(axis.extent(), is_offset)) {
    for (const Expr& run : axis.extent().free_axes()) extent /= typical_extent(run, algorithm, sizes);
  }
  return std::max(extent, 1.0);
}

Workload workload_of(const Stage& stage, const Algorithm& algorithm, const Symbols& sizes) {
  Workload work;
  for (const Expr& axis : stage.tasks) work.tasks *= typical_extent(axis, algorithm, sizes);
  for (const Expr& axis : stage.rows) work.rows *= typical_extent(axis, algorithm, sizes);
  if (!stage.stream.empty()) work.stream = typical_extent(stage.stream[0], algorithm, sizes);
  work.ragged_rows = !stage.row_count().free_axes().empty();
  return work;
}

Lanes estimate_lanes(const Stage& stage, const Workload& work, bool invariant) {
  if (!stage.contracts) return Lanes::Width;

  if (work.ragged_rows || (invariant && !stage.row_count().is_const())) return Lanes::Mixed;
  return work.rows <= kFewRows ? Lanes::Width : Lanes::Rows;
}

int64_t estimate_rows(const Stage& stage, const Workload& work, const Machine& machine, Lanes lanes,
                      bool invariant) {
  if (lanes == Lanes::Width) return few_rows_tile(stage);
  const int64_t block = int64_t{machine.lanes} * machine.block_vectors;
  const bool size_is_known = !work.ragged_rows && (!invariant || stage.row_count().is_const());
  if (size_is_known && work.rows <= 2.0 * machine.lanes) return 2 * int64_t{machine.lanes};
  return block * std::max<int64_t>(64 / block, 1);
}

int64_t estimate_splits(const Workload& work, const Schedule& tiles, const Machine& machine) {
  const double row_tiles = tiles.lanes == Lanes::Mixed
                               ? 1
                               : std::ceil(work.rows / static_cast<double>(tiles.tile_rows.value_or(1)));
  const double wanted =
      machine.cores == 1 ? 1
                         : kTasksPerCore * machine.cores /
                               (work.tasks / static_cast<double>(tiles.tile_tasks.value_or(1)) * row_tiles);
  const double splits = std::clamp(std::ceil(wanted), 1.0, std::max(work.stream / kShortestSplit, 1.0));
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(splits)));
}

Schedule complete(Schedule schedule, const Stage& stage, const Workload& work, const Machine& machine,
                  bool is_main) {
  const bool invariant = schedule.batch_invariant.value_or(false);
  // Without rows there is only the width to put along the lanes.
  const Lanes lanes =
      stage.rows.empty() ? Lanes::Width : schedule.lanes.value_or(estimate_lanes(stage, work, invariant));
  schedule.lanes = lanes;
  const int64_t tasks =
      stage.interleaved.defined() ? std::clamp<int64_t>(stage.interleaved.extent().integer(), 1, 8) : 1;
  // A step of several heads is already a lot of memory.
  const int64_t narrow_step = tasks > 2 ? 16 : 32;
  const bool is_narrow = lanes == Lanes::Width || (lanes == Lanes::Mixed && stage.row_multiple() <= kFewRows);
  schedule = schedule.over({.tile_rows = estimate_rows(stage, work, machine, lanes, invariant),
                            .tile_stream = lanes == Lanes::Width ? narrow_step : kWideStep,
                            .tile_columns = 256,
                            .tile_tasks = tasks,
                            .few_stream = is_narrow ? narrow_step : kWideStep});
  if (lanes != Lanes::Mixed) schedule.few_stream.reset();
  if (!is_narrow || !stage.interleaved.defined()) schedule.tile_tasks.reset();
  if (!stage.tiled_column.defined()) schedule.tile_columns.reset();
  if (stage.stream.empty()) {
    schedule.tile_stream = schedule.few_stream = schedule.splits = schedule.split_length = std::nullopt;
    return schedule;
  }
  if (!is_main || (invariant && lanes == Lanes::Rows)) return schedule.over({.splits = 1});
  if (invariant) return schedule.over({.split_length = kInvariantSplitLength});
  return schedule.over({.splits = estimate_splits(work, schedule, machine)});
}

size_t main_stage(const std::vector<Stage>& stages) {
  const auto importance = [](const Stage& stage) {
    if (stage.stream.empty()) return stage.is_padding() ? 0 : 1;
    return stage.reductions()[0].op() == Op::Softmax ? 3 : 2;
  };
  return std::ranges::max_element(stages, {}, importance) - stages.begin();
}

}  // namespace

int64_t few_rows_tile(const Stage& stage) {
  return stage.row_multiple() > kFewRows ? kFewRows : kFewRows - kFewRows % stage.row_multiple();
}

Plan make_plan(Pipeline pipeline, Strides strides, const Machine& machine, const Symbols& sizes,
               const Choices& choices) {
  Plan plan{std::move(pipeline), std::move(strides), machine};
  std::vector<Stage>& stages = plan.pipeline.stages;
  plan.main = main_stage(stages);
  plan.choices = choices;
  const std::optional<bool> invariant = choices.pinned.over(stages[plan.main].schedule).batch_invariant;
  // Tuned schedules go by the batch's shape.
  if (invariant == true) plan.choices.tuned = {};
  const Schedule outside = plan.choices.pinned.over(plan.choices.tuned);
  plan.origin = choices.pinned != Schedule{}       ? "pinned"
                : plan.choices.tuned != Schedule{} ? "tuned"
                                                   : "estimated";

  for (Stage& stage : stages) {
    const bool is_main = &stage == &stages[plan.main];
    plan.written.push_back(stage.schedule);
    Schedule given = (is_main ? outside : Schedule{.batch_invariant = invariant}).over(stage.schedule);
    // Scores that are computed again must be summed in the same order, to match the maximum that was saved.
    const Stage& main = stages[plan.main];
    if (&stage > &main && stage.stream.empty() && stage.contracts && stage.row_count().same(main.row_count()))
      given = given.over({.lanes = main.schedule.lanes});
    stage.schedule =
        complete(given, stage, workload_of(stage, plan.pipeline.algorithm, sizes), machine, is_main);
  }
  return plan;
}

std::vector<std::string> scheduling_dims(const Pipeline& pipeline) {
  std::vector<std::string> names;
  for (const Stage& stage : pipeline.stages) {
    for (const Expr& axis : unite(stage.stores[0].target.free_axes(), stage.stream)) {
      const Expr most = limits(axis.extent(), pipeline.algorithm).high;
      if (!most.defined()) continue;
      for (const Expr& dim : collect(most, [](const Expr& e) { return e.op() == Op::Symbol; }))
        names.push_back(dim.name());
    }
  }
  return names;
}

std::vector<Schedule> other_splits(const Plan& plan, const Symbols& sizes) {
  const Stage& stage = plan.pipeline.stages[plan.main];
  if (!stage.schedule.splits) return {};
  const int64_t estimate = *stage.schedule.splits;
  const Workload work = workload_of(stage, plan.pipeline.algorithm, sizes);
  const double tasks = work.tasks / static_cast<double>(stage.schedule.tile_tasks.value_or(1));
  const double row_tiles = stage.schedule.lanes == Lanes::Rows ? std::ceil(work.rows / 128) : 1;
  const double most =
      std::min(4 * work.stream / kShortestSplit, 64.0 * plan.machine.cores / (tasks * row_tiles));
  std::vector<int64_t> counts;
  for (int64_t count = 1; count == 1 || static_cast<double>(count) <= most; count *= 2) {
    if (count != estimate) counts.push_back(count);
  }
  std::ranges::sort(counts, {}, [&](int64_t count) {
    return std::pair(std::max(count / estimate, estimate / count), count);
  });
  std::vector<Schedule> others;
  others.reserve(counts.size());
  for (const int64_t count : counts) others.push_back({.splits = count});
  return others;
}

std::vector<Schedule> other_tiles(const Plan& plan, const Symbols& sizes) {
  const Stage& stage = plan.pipeline.stages[plan.main];
  const Schedule& own = stage.schedule;
  const Workload work = workload_of(stage, plan.pipeline.algorithm, sizes);
  const int64_t block = int64_t{plan.machine.lanes} * plan.machine.block_vectors;
  const int64_t own_rows = own.tile_rows.value_or(1);
  const int64_t own_step = own.tile_stream.value_or(1);

  // In a batch of single tokens, only the few-rows kernel runs.
  const bool has_tiles = own.lanes != Lanes::Mixed || work.rows > static_cast<double>(stage.row_multiple());
  std::vector<int64_t> rows = {own_rows};
  if (own.lanes != Lanes::Width && (work.ragged_rows || work.rows > static_cast<double>(own_rows))) {
    rows.insert(rows.end(), {2 * own_rows, std::max(own_rows / 2 / block, int64_t{1}) * block, 3 * block});
  }
  std::vector<Schedule> others;
  for (const int64_t step : {own_step, own_step / 2, own_step * 2, own_step / 4, own_step * 4}) {
    for (const int64_t count : rows) {
      if (has_tiles && step >= 16 && step <= 256 && count <= 512)
        others.push_back({.tile_rows = count, .tile_stream = step});
    }
  }
  if (own.few_stream)
    others.insert(others.begin(), {{.few_stream = *own.few_stream * 2}, {.few_stream = *own.few_stream * 4}});
  if (own.tile_tasks > 1) others.push_back({.tile_tasks = 1});
  if (stage.contracts && own.lanes != Lanes::Mixed && 4 * work.rows > kFewRows && work.rows <= 4 * kFewRows) {
    others.push_back({.lanes = own.lanes == Lanes::Rows ? Lanes::Width : Lanes::Rows});
  }
  return others;
}

}  // namespace attnc
