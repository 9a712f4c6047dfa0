#include "attnc/codegen/plan.h"

#include <algorithm>

#include <cmath>
#include <iterator>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/schedule/estimate.h"
#include "attnc/codegen/schedule/join_biases.h"
#include "attnc/codegen/schedule/stage_choices.h"
#include "attnc/codegen/schedule/strategy.h"
#include "attnc/codegen/schedule/wide_sums.h"
#include "attnc/codegen/tile/shares.h"
#include "attnc/codegen/tile/statements.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

constexpr int64_t kInvariantSplitLength = 1024;
constexpr int64_t kInvariantMerge = 16;
constexpr double kColumnsPerCore = 1024;
/// The sums of each of its rows that one warp has registers for.
constexpr int64_t kWarpColumns = 256;
/// The most queries that a typical sequence has in a step of decoding, its drafts included.
constexpr double kMostDrafts = 8;
/// Every task that takes on the index checks reads all the offsets, which is too dear in a larger batch.
constexpr double kMostCheckingTasks = 8192;

double typical_extent(const Expr& axis, const Algorithm& algorithm, const Symbols& sizes) {
  const Expr most = limits(axis.extent(), algorithm).high;
  // An extent may also come from a parameter, or from an input with no domain.
  const auto is_unknown = [&](const Expr& e) { return e.op() == Op::Symbol && !sizes.contains(e.name()); };
  double extent = most.defined() && !any_node(most, is_unknown) ? evaluate(most, sizes) : kShortestSplit;
  // Runs that are packed end to end share their total.
  const auto is_offset = [&](const Expr& e) {
    return e.op() == Op::Read && algorithm.find_domain(e.name())->kind == Domain::Kind::Offsets;
  };
  if (const Exprs offsets = collect(axis.extent(), is_offset); !offsets.empty()) {
    for (const Expr& run : offsets[0].operands().back().free_axes())
      extent /= typical_extent(run, algorithm, sizes);
  }
  return std::max(extent, 1.0);
}

Workload workload_of(const Stage& stage, const Algorithm& algorithm, const Symbols& sizes) {
  Workload work;
  for (const Expr& axis : stage.tasks) work.tasks *= typical_extent(axis, algorithm, sizes);
  for (const Expr& axis : stage.rows) work.rows *= typical_extent(axis, algorithm, sizes);
  for (size_t n = 0; n < stage.stream.size(); ++n) {
    if (n == stage.split_level || stage.is_backward)
      work.stream *= typical_extent(stage.stream[n], algorithm, sizes);
  }
  if (stage.scan) work.stream = typical_extent(stage.scan->time(), algorithm, sizes);
  work.ragged_rows = !stage.row_count().free_axes().empty();
  work.ragged_stream = !stage.stream.empty() && !stage.stream[stage.split_level].extent().free_axes().empty();
  work.is_decoding = work.ragged_rows && !stage.is_backward && !stage.scan &&
                     work.rows <= kMostDrafts * static_cast<double>(stage.row_multiple());
  work.can_share_splits = !stage.is_backward && sequence_of_stream(stage, algorithm).defined();
  return work;
}

std::unique_ptr<Estimator> estimator_for(const Stage& stage, const Workload& work, const Plan& plan) {
  if (stage.scan) return scan_estimator(stage, work, plan.machine);
  return plan.machine.gpu ? gpu_estimator(stage, work, plan.machine, plan.pipeline.algorithm)
                          : cpu_estimator(stage, work, plan.machine);
}

/// A product of matrices with no scores between its dots has nothing to gain from turning its rows into
/// lanes.
bool is_plain_product(const Stage& stage, const Machine& machine) {
  const auto fills_lanes = [&](const Expr& axis) { return axis.extent().integer() >= 2 * machine.lanes; };
  return !machine.gpu && stage.scores().empty() && std::ranges::any_of(stage.columns, fills_lanes);
}

/// A packed batch needs no kernel for many rows if it decodes, and none for few rows if its streams are about
/// as short as its queries. Either kernel is right for any sequence.
bool needs_two_kernels(const Stage& stage, const Workload& work, const Machine& machine) {
  const double queries = work.rows / static_cast<double>(stage.row_multiple());
  if (work.is_decoding && (machine.gpu || queries <= 2)) return false;
  return work.is_decoding || work.stream > 2 * queries;
}

Lanes estimate_lanes(const Stage& stage, const Workload& work, const Plan& plan) {
  const bool has_pairs = result_type_of(stage, plan.pipeline.algorithm, plan.machine).has_value();
  if (!stage.contracts || (is_plain_product(stage, plan.machine) && !has_pairs)) return Lanes::Width;
  if (stage.is_backward && (work.ragged_rows || work.is_invariant || !stage.side_sums.empty()))
    return Lanes::Rows;
  if (work.is_invariant ? work.ragged_rows || !stage.row_count().is_const()
                        : work.ragged_rows && needs_two_kernels(stage, work, plan.machine))
    return Lanes::Mixed;
  return work.rows <= kFewRows ? Lanes::Width : Lanes::Rows;
}

/// Each split keeps a copy of its stage's results. Together they may be four times as large as what it
/// streams.
int64_t most_backward_splits(const Workload& work) {
  return static_cast<int64_t>(std::clamp(4 * work.stream / work.rows, 1.0, 0x1p16));
}

Schedule complete(Schedule schedule, const Stage& stage, const Plan& plan, const Symbols& sizes) {
  Workload work = workload_of(stage, plan.pipeline.algorithm, sizes);
  work.is_invariant = schedule.batch_invariant.value_or(false);
  // Sizes for the few-rows kernel ask for a mixed batch.
  if (work.ragged_rows && !stage.is_backward && stage.contracts &&
      (schedule.few_stream || schedule.few_warps))
    schedule = schedule.over({.lanes = Lanes::Mixed});
  if (work.is_invariant || schedule.lanes == Lanes::Mixed) work.is_decoding = false;
  if (!plan.machine.gpu || !work.can_share_splits || work.is_invariant) schedule.split_total.reset();
  const std::unique_ptr<Estimator> estimator = estimator_for(stage, work, plan);
  if (stage.scan)
    return estimator->with_tiles(stage.rows.empty() ? Schedule{.lanes = Lanes::Width}.over(schedule)
                                                    : schedule);
  // Without rows there is only the width to put along the lanes.
  schedule.lanes =
      stage.rows.empty() ? Lanes::Width : schedule.lanes.value_or(estimate_lanes(stage, work, plan));
  schedule = estimator->with_tiles(schedule);
  if (schedule.lanes != Lanes::Mixed) schedule.few_stream = schedule.few_warps = std::nullopt;
  if (!plan.machine.gpu) schedule.copies.reset();
  if (!stage.tiled_column.defined()) schedule.tile_columns.reset();
  if (stage.stream.empty()) {
    schedule.tile_stream = schedule.few_stream = schedule.stages = schedule.tile_splits = schedule.splits =
        schedule.split_length = std::nullopt;
    return schedule;
  }
  if (!stage.tiles_stream) schedule.tile_stream = schedule.few_stream = schedule.stages = std::nullopt;
  // The gradient of a weight sums over the whole batch, and has few elements to share out.
  const bool may_split = &stage == &plan.pipeline.stages[plan.main] || stage.is_backward;
  // Tiles of columns are tasks too, and a long column has enough of them.
  const bool has_column_tasks =
      !stage.tiles_stream &&
      typical_extent(stage.tiled_column, plan.pipeline.algorithm, sizes) * work.tasks >=
          kColumnsPerCore * plan.machine.cores;
  if (!may_split || has_column_tasks || (work.is_invariant && schedule.lanes == Lanes::Rows))
    schedule = schedule.over({.splits = 1});
  // The order of a merge must not follow the batch's longest sequence.
  if (work.is_invariant)
    return schedule.over({.tile_splits = plan.machine.gpu ? std::optional(kInvariantMerge) : std::nullopt,
                          .split_length = kInvariantSplitLength});
  Schedule split = estimator->splitting(schedule);
  if (split.splits && stage.stream.size() > 1) {
    const bool is_tiled = stage.tiles_stream && stage.split_level + 1 == stage.stream.size();
    const double steps = typical_extent(stage.stream[stage.split_level], plan.pipeline.algorithm, sizes) /
                         static_cast<double>(is_tiled ? schedule.tile_stream.value_or(1) : 1);
    split.splits = std::min(*split.splits, static_cast<int64_t>(std::ceil(steps)));
  }
  if (split.splits && stage.is_backward) split.splits = std::min(*split.splits, most_backward_splits(work));
  schedule = schedule.over(split);
  return schedule.over(estimator->merging(schedule));
}

/// It pays where a call is short: in a stream past few rows, and in an update in place.
bool takes_chores(const Stage& stage, const Plan& plan, const Symbols& sizes) {
  const Algorithm& algorithm = plan.pipeline.algorithm;
  if (!plan.machine.gpu || stage.scan || stage.is_backward) return false;
  if (stage.strategy.has_roles && (stage.schedule.lanes == Lanes::Rows || stage.row_multiple() > kFewRows))
    return false;
  if (stage.stream.empty()) return std::ranges::all_of(algorithm.outputs(), &FuncDecl::in_place);
  const Workload work = workload_of(stage, algorithm, sizes);
  return (stage.schedule.lanes != Lanes::Rows || work.is_decoding) && work.tasks <= kMostCheckingTasks;
}

bool has_softmax(const Stage& stage) {
  return !stage.stream.empty() && stage.reductions()[0].op() == Op::Softmax;
}

/// Whether `stage` reads a tensor that the scores of `other` are made from.
bool reads_scores_of(const Stage& other, const Stage& stage) {
  NameSet sources;
  for (const Expr& score : other.scores()) sources.merge(names_in(score));
  return std::ranges::any_of(stage.operands, [&](const Expr& read) { return sources.contains(read.name()); });
}

size_t main_stage(const std::vector<Stage>& stages) {
  const auto importance = [](const Stage& stage) -> size_t {
    if (stage.scan && stage.columns.empty()) return 2;
    if (stage.scan) return 3 + (stage.is_backward ? 1 : 0) + (stage.schedule.chunk > 1 ? 1 : 0);
    if (stage.stream.empty()) return stage.is_padding() || stage.sorts ? 0 : 1;
    if (stage.is_backward && !stage.scores().empty())
      return 4 + stage.reductions().size() + stage.side_sums.size();
    return has_softmax(stage) ? 3 : 2;
  };
  return std::ranges::max_element(stages, {}, importance) - stages.begin();
}

/// Splits cut the longest streamed axis, unless no choice may depend on lengths.
size_t split_level(const Stage& stage, const Algorithm& algorithm, const Symbols& sizes, bool is_invariant) {
  if (!stage.is_backward || stage.stream.empty() || is_invariant) return 0;
  // A split count is set before the stream starts, so the axis's extent may not use another of its axes.
  const auto length = [&](const Expr& axis) {
    return intersect(axis.extent().free_axes(), stage.stream).empty() ? typical_extent(axis, algorithm, sizes)
                                                                      : 0;
  };
  return std::ranges::max_element(stage.stream, {}, length) - stage.stream.begin();
}

/// Joins a backward pass's two sweeps if the machine and the choices allow. Gives the choice, if there was
/// one.
std::optional<int64_t> choose_passes(Plan& plan, const Symbols& sizes, bool is_invariant) {
  Pipeline joined = plan.pipeline;
  if ((plan.machine.gpu && !plan.machine.gpu->adds_in_turn) || !join_passes(joined)) return std::nullopt;
  const Schedule given = plan.choices.pinned.over(plan.choices.tuned);
  int64_t passes = 1;
  for (const Stage& stage : joined.stages) {
    if (stage.side_sums.empty()) continue;
    Workload work = workload_of(stage, joined.algorithm, sizes);
    work.is_invariant = is_invariant;
    const std::optional<int64_t> advice =
        estimator_for(stage, work, plan)->passes(given.over(stage.schedule));
    if (!advice) return std::nullopt;
    // On a CPU, one sweep has only its tasks and its few splits to share out.
    const bool starves =
        !plan.machine.gpu && !is_invariant &&
        2 * work.tasks * static_cast<double>(most_backward_splits(work)) < plan.machine.cores;
    passes = std::max(passes, starves ? 2 : *advice);
  }
  passes = given.passes.value_or(passes);
  if (plan.machine.gpu && given.deterministic != false) overwrite_side_sums(joined);
  if (!plan.machine.gpu && !is_invariant) join_biases(joined, plan.machine.cores);
  if (passes == 1) plan.pipeline = std::move(joined);
  return passes;
}

/// A warpgroup's dots leave each row's sums in one warp. Few rows are better served by warps that share them.
void fit_sums_to_warps(Pipeline& pipeline, const Symbols& sizes) {
  separate_sums(pipeline, kWarpColumns);
  for (Stage& stage : pipeline.stages) {
    const Workload work = workload_of(stage, pipeline.algorithm, sizes);
    if (!work.ragged_rows && !stage.row_count().is_const() && work.rows >= 8 * kFewRows)
      tile_wide_sum(stage, kWarpColumns);
  }
}

std::vector<Schedule> other_splits_of(const Stage& stage, const Plan& plan, const Symbols& sizes) {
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
  plan.choices = choices;
  std::optional<bool> invariant = choices.pinned.batch_invariant;
  for (const Stage& stage : stages) invariant = invariant ? invariant : stage.schedule.batch_invariant;
  // Tuned schedules go by the batch's shape.
  if (invariant == true) plan.choices = {choices.pinned};
  const std::optional<int64_t> passes = choose_passes(plan, sizes, invariant == true);
  if (machine.gpu && machine.gpu->warpgroup_dots && machine.native_dot && invariant != true &&
      !has_sizes_alone(plan.choices.pinned.over(plan.choices.tuned)))
    fit_sums_to_warps(plan.pipeline, sizes);
  plan.main = main_stage(stages);
  check_stage_names(choices.pinned, plan.pipeline);
  plan.origin = choices.pinned != Schedule{}       ? "pinned"
                : plan.choices.tuned != Schedule{} ? "tuned"
                                                   : "estimated";

  for (Stage& stage : stages) {
    const bool is_main = &stage == &stages[plan.main];
    plan.written.push_back(stage.schedule);
    if (stage.sorts) continue;
    Schedule given = choices_for(stage, is_main, choices.pinned)
                         .over({.batch_invariant = invariant, .copies = choices.pinned.copies})
                         .over(choices_for(stage, is_main, plan.choices.tuned))
                         .over(stage.schedule);
    const std::shared_ptr<const Derivation>& derivation = plan.pipeline.algorithm.derivation;
    given.softmax = is_main && derivation ? std::optional(derivation->softmax) : std::nullopt;
    given.passes = is_main ? passes : std::nullopt;
    stage.split_level = split_level(stage, plan.pipeline.algorithm, sizes, invariant == true);
    // Scores that are computed again must be summed in the same order, to match the maximum that was saved.
    const Stage& first = *std::ranges::find_if(
        stages, [&](const Stage& other) { return &other == &stage || has_softmax(other); });
    if (&stage > &first && stage.stream.empty() && stage.contracts &&
        stage.row_count().same(first.row_count()) && reads_scores_of(first, stage))
      given = given.over({.lanes = first.schedule.lanes});
    stage.schedule = complete(given, stage, plan, sizes);
    stage.strategy = strategy_for(stage, plan.pipeline.algorithm, machine);
    stage.strategy.takes_chores = takes_chores(stage, plan, sizes);
  }
  return plan;
}

std::vector<std::string> scheduling_dims(const Pipeline& pipeline) {
  std::vector<std::string> names;
  for (const Stage& stage : pipeline.stages) {
    const Exprs looped = stage.scan ? Exprs{stage.scan->time()} : stage.stream;
    for (const Expr& axis : unite(stage.stores[0].target.free_axes(), looped)) {
      const Expr most = limits(axis.extent(), pipeline.algorithm).high;
      if (!most.defined()) continue;
      for (const Expr& dim : collect(most, [](const Expr& e) { return e.op() == Op::Symbol; }))
        names.push_back(dim.name());
    }
  }
  return names;
}

std::vector<Schedule> other_splits(const Plan& plan, const Symbols& sizes) {
  return other_splits_of(plan.pipeline.stages[plan.main], plan, sizes);
}

std::vector<Schedule> other_tiles(const Plan& plan, const Symbols& sizes) {
  const Stage& stage = plan.pipeline.stages[plan.main];
  const Schedule& own = stage.schedule;
  const Workload work = workload_of(stage, plan.pipeline.algorithm, sizes);
  std::vector<Schedule> others = estimator_for(stage, work, plan)->other_tiles(own);
  if (own.passes) others.push_back({.passes = 3 - *own.passes});
  if (stage.contracts && own.lanes != Lanes::Mixed && 4 * work.rows > kFewRows && work.rows <= 4 * kFewRows) {
    others.push_back({.lanes = own.lanes == Lanes::Rows ? Lanes::Width : Lanes::Rows});
  }
  return others;
}

std::vector<std::vector<Schedule>> other_stages(const Plan& plan, const Symbols& sizes) {
  std::vector<std::vector<Schedule>> all;
  for (const Stage& stage : plan.pipeline.stages) {
    if (&stage == &plan.pipeline.stages[plan.main] || (!stage.contracts && !stage.scan)) continue;
    const Workload work = workload_of(stage, plan.pipeline.algorithm, sizes);
    std::vector<Schedule> others = estimator_for(stage, work, plan)->other_tiles(stage.schedule);
    if (stage.is_backward) std::ranges::copy(other_splits_of(stage, plan, sizes), std::back_inserter(others));
    const Schedule pins = choices_for(stage, false, plan.choices.pinned);
    std::erase_if(others, [&](const Schedule& other) { return other.over(pins) != pins.over(other); });
    for (Schedule& other : others) other = other.for_stage(name_of(stage, plan.pipeline.algorithm));
    if (!others.empty()) all.push_back(std::move(others));
  }
  return all;
}

}  // namespace attnc
