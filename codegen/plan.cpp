#include "attnc/codegen/plan.h"

#include <algorithm>

#include <cmath>

#include "attnc/codegen/bounds.h"
#include "attnc/codegen/estimate.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

constexpr int64_t kInvariantSplitLength = 1024;
constexpr int64_t kInvariantMerge = 16;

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
  work.ragged_stream = !stage.stream.empty() && !stage.stream[0].extent().free_axes().empty();
  return work;
}

std::unique_ptr<Estimator> estimator_for(const Stage& stage, const Workload& work, const Plan& plan) {
  return plan.machine.gpu ? gpu_estimator(stage, work, plan.machine, plan.pipeline.algorithm)
                          : cpu_estimator(stage, work, plan.machine);
}

Lanes estimate_lanes(const Stage& stage, const Workload& work) {
  if (!stage.contracts) return Lanes::Width;
  if (work.ragged_rows || (work.is_invariant && !stage.row_count().is_const())) return Lanes::Mixed;
  return work.rows <= kFewRows ? Lanes::Width : Lanes::Rows;
}

Schedule complete(Schedule schedule, const Stage& stage, const Plan& plan, const Symbols& sizes) {
  Workload work = workload_of(stage, plan.pipeline.algorithm, sizes);
  work.is_invariant = schedule.batch_invariant.value_or(false);
  const std::unique_ptr<Estimator> estimator = estimator_for(stage, work, plan);
  // Without rows there is only the width to put along the lanes.
  schedule.lanes = stage.rows.empty() ? Lanes::Width : schedule.lanes.value_or(estimate_lanes(stage, work));
  schedule = estimator->with_tiles(schedule);
  if (schedule.lanes != Lanes::Mixed) schedule.few_stream = schedule.few_warps = std::nullopt;
  if (!stage.tiled_column.defined()) schedule.tile_columns.reset();
  if (stage.stream.empty()) {
    schedule.tile_stream = schedule.few_stream = schedule.stages = schedule.tile_splits = schedule.splits =
        schedule.split_length = std::nullopt;
    return schedule;
  }
  const bool is_main = &stage == &plan.pipeline.stages[plan.main];
  if (!is_main || (work.is_invariant && schedule.lanes == Lanes::Rows))
    schedule = schedule.over({.splits = 1});
  // The order of a merge must not follow the batch's longest sequence.
  if (work.is_invariant)
    return schedule.over({.tile_splits = plan.machine.gpu ? std::optional(kInvariantMerge) : std::nullopt,
                          .split_length = kInvariantSplitLength});
  schedule = schedule.over(estimator->splitting(schedule));
  return schedule.over(estimator->merging(schedule));
}

size_t main_stage(const std::vector<Stage>& stages) {
  const auto importance = [](const Stage& stage) {
    if (stage.stream.empty()) return stage.is_padding() ? 0 : 1;
    return stage.reductions()[0].op() == Op::Softmax ? 3 : 2;
  };
  return std::ranges::max_element(stages, {}, importance) - stages.begin();
}

}  // namespace

int64_t few_rows_tile(const Stage& stage, const Machine& machine) {
  // Without matrix instructions, a GPU pays for every row of a tile, in use or not.
  if (machine.gpu && !machine.native_dot) return std::min(stage.row_multiple(), kFewRows);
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
    stage.schedule = complete(given, stage, plan, sizes);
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
  const double most = estimator_for(stage, work, plan)->most_splits(stage.schedule);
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
  std::vector<Schedule> others = estimator_for(stage, work, plan)->other_tiles(own);
  if (stage.contracts && own.lanes != Lanes::Mixed && 4 * work.rows > kFewRows && work.rows <= 4 * kFewRows) {
    others.push_back({.lanes = own.lanes == Lanes::Rows ? Lanes::Width : Lanes::Rows});
  }
  return others;
}

}  // namespace attnc
