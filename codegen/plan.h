#pragma once

#include "attnc/codegen/stage.h"
#include "attnc/codegen/strides.h"
#include "attnc/dsl/scalar.h"

#pragma GCC visibility push(default)

namespace attnc {

/// The most rows that count as few. Lanes::Mixed also counts one whole group of heads as few, however large.
inline constexpr int64_t kFewRows = 16;

/// What scheduling needs to know of a GPU.
struct Gpu {
  /// The most shared memory that one block may have.
  int64_t shared_bytes;
  /// Whether copies into shared memory run in the background.
  bool async_copies;
  /// Whether four warps can share one matrix instruction, which reads its operands from shared memory.
  bool warpgroup_dots;
  /// Whether blocks can take turns at adding tiles to a tensor, which lets a backward pass be one sweep.
  bool adds_in_turn = false;
};

/// What scheduling needs to know of a processor.
struct Machine {
  /// All of them, whatever a call may use: the thread count must not change a result's bits.
  int cores = 1;
  /// Reals in a vector, and vectors along one side of a register block.
  int lanes = 1;
  int block_vectors = 1;
  /// A 16-bit type whose products are faster than f32's.
  std::optional<DType> native_dot;
  /// Set for a GPU, whose multiprocessors are the cores.
  std::optional<Gpu> gpu;
};

/// The rows in a few-rows tile: whole groups of heads, where a group fits.
int64_t few_rows_tile(const Stage& stage, const Machine& machine);

/// Schedule choices from outside the spec. They apply to the main stage, unless they name another.
struct Choices {
  Schedule pinned;
  Schedule tuned;
  /// Says where `tuned` was measured, if that was at other sizes or on another device.
  std::string borrowed_from;
};

/// The part of `schedule` that is for one stage, with no stage's name on it.
Schedule choices_for(const Stage& stage, bool is_main, const Schedule& schedule);

/// A pipeline in which every stage has a whole schedule.
struct Plan {
  Pipeline pipeline;
  Strides strides;
  Machine machine;
  /// The heaviest backward sweep over scores, or else the stage with the first softmax or scan, or with the
  /// first streamed reduction.
  size_t main = 0;
  Choices choices;
  /// What the spec itself chose, stage by stage.
  std::vector<Schedule> written;
  /// "pinned", "tuned" or "estimated": the strongest source of the main stage's choices.
  std::string origin;

  /// The main stage's whole schedule, and the choices from outside that name a stage.
  Schedule schedule() const;
};

/// Fills in every open choice with an estimate for run-time dimensions of about `sizes`.
Plan make_plan(Pipeline pipeline, Strides strides, const Machine& machine, const Symbols& sizes,
               const Choices& choices);

/// The run-time dimensions that the extents of the stages' axes depend on. Others, such as the size of a pool
/// of pages, cannot change which schedule is best.
std::vector<std::string> scheduling_dims(const Pipeline& pipeline);

/// Schedules for the main stage that are worth timing beside the plan's own, the likeliest first. Each gives
/// only the choices in which it differs.
std::vector<Schedule> other_splits(const Plan& plan, const Symbols& sizes);
std::vector<Schedule> other_tiles(const Plan& plan, const Symbols& sizes);
/// The same for each other stage that contracts or scans. These choices name their stage.
std::vector<std::vector<Schedule>> other_stages(const Plan& plan, const Symbols& sizes);

/// Each stage's axes and choices, and where each choice came from.
std::string print_schedule(const Plan& plan);

}  // namespace attnc

#pragma GCC visibility pop
