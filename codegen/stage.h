#pragma once

#include <optional>
#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/scalar.h"

#pragma GCC visibility push(default)

namespace attnc {

/// `target = value`, where the target is an element of a func.
struct Store {
  Expr target;
  Expr value;
};

/// `target += value` wherever `where` holds, summed over a stage's rows. The target runs along the stream.
struct SideSum {
  Expr target;
  Expr value;
  Expr where;
  /// Whether the first tile of rows writes every element, so that no stage has to clear them first.
  bool first_overwrites = false;
};

/// A state that a stage carries along an axis of time.
struct Carried {
  /// Its target is the state after a step, and the first index of that is the time.
  Store update;
  Expr initial;

  const std::string& name() const { return update.target.name(); }
};

/// What a step of a scan computes into a tile before it starts. It may be the last state of a scan of its
/// own.
struct Local {
  Store store;
  std::optional<Carried> scan;
};

/// The scans that share a stage's loop.
struct Recurrence {
  /// Each reads only those before it, and itself.
  std::vector<Carried> states;
  /// The states' axes along which each element is read only by its own position. Tasks can share those out.
  Exprs independent;
  std::vector<Local> locals;

  const Expr& time() const { return states[0].update.target[0]; }
  bool carries(std::string_view name) const;
  bool reads_state(const Expr& e) const;
  /// The updates of the states, and then the locals.
  std::vector<Store> definitions() const;
  /// The axes of all the states.
  Exprs axes() const;
};

/// How a stage is computed, where there are several ways that its schedule does not tell apart.
struct Strategy {
  /// The types that dots multiply as they are, and whether they do so with the width along the lanes too.
  std::vector<DType> narrow_types;
  bool narrows_few_rows = false;
  /// Whether two fp8 operands are multiplied as they are too, where both run along the reduced axis in
  /// memory.
  bool multiplies_bytes = false;
  /// The narrow type that the results go to. A rounding more is lost there, so dots round their left
  /// operands.
  std::optional<DType> result_type;
  /// Whether a right operand that is computed from narrow numbers, as a quantised page is, is rounded too.
  bool converts_operands = false;
  /// Whether a softmax's row maximum may trail the highest score, which spares most steps their rescaling.
  bool trails_maximum = false;
  /// Whether a step whose weights are all zero leaves out the sums that they weigh.
  bool skips_zero_weights = false;
  /// Whether a merge's task takes one row, and spreads the splits where the rows would be.
  bool merges_single_rows = false;
  /// Whether a scan reduces its state for the next step, in the sweep that writes it.
  bool reduces_a_step_early = false;
  /// Whether a task searches for its first and last step before the loop, which then tests fewer.
  bool searches_steps = false;
  /// Whether lanes can each test a step and vote, which makes a short search cost next to nothing.
  bool searches_by_votes = false;
  /// Whether each step of a window's keys is a patch of the image. That takes a few more steps than packing
  /// the keys does, but their addresses are affine, and the mask parts into one for each coordinate.
  bool streams_patches = false;
  /// Whether some of a block's warps only copy, while the others compute. The grid is then this many blocks
  /// at most, which draw tasks until none is left.
  bool has_roles = false;
  /// Whether a scan takes a row of its state by a masked sum, which leaves the state in registers.
  bool picks_by_sums = false;
  int64_t resident_blocks = 0;
  /// Whether a step starts each dot as soon as it can, and not after all its maps.
  bool starts_dots_early = false;
  /// If positive, tasks start in sections of about this many, which share their operands in the cache.
  int64_t section_tasks = 0;

  /// How the tiles of rows add to the side sums that they share.
  enum class Sharing : uint8_t {
    OneTask,   ///< one task takes them all, one after another
    InTurn,    ///< each is a task, and they add in the order of the tiles
    AnyOrder,  ///< each is a task, and adds when it is ready
  };
  Sharing side_sums = Sharing::OneTask;

  /// Whether its last kernel also checks the indices and pads the outputs, which spares a short call a
  /// launch.
  bool takes_chores = false;
  /// Whether each step scales its weights to the range of fp8, in which a dot with fp8 values then takes
  /// them.
  bool has_fp8_weights = false;
};

/// One fused kernel. Every axis of its stores plays one of three parts, and its long reductions share one
/// loop.
///
/// For grouped-head attention, the tasks are (batch, group), the rows are (query, head in the group), the
/// column is the value width, and the keys stream past.
struct Stage {
  std::vector<Store> stores;
  /// Axes that each task takes one position of.
  Exprs tasks;
  /// A task axis whose operands alternate in memory along the stream, as the heads in a page do. A task that
  /// takes several of its positions reads memory in order.
  Expr interleaved;
  /// Axes that share the streamed operands. They are packed into one, outermost first, which is tiled.
  Exprs rows;
  /// The innermost axes of the stores, which a tile holds whole.
  Exprs columns;
  /// A column that is too long for that, and is tiled too.
  Expr tiled_column;
  /// The axes of the streamed reductions, outermost first.
  Exprs stream;
  /// Whether the last of them is tiled. It is not where the scores span the rows and the tiled column, as in
  /// the gradient of a bias that a batch shares.
  bool tiles_stream = true;
  /// The place in `stream` of the axis that splits cut.
  size_t split_level = 0;

  std::vector<SideSum> side_sums;
  /// The reads that a contraction multiplies by every row.
  Exprs operands;
  /// Whether the rows share an operand of a contraction, so that holding more of them saves loads.
  bool contracts = false;
  /// Set for a stage whose stores read a scan, at each step or after the last. It has no stream. Its rows are
  /// an independent axis of the state, and its columns start with the axes that a task holds whole.
  std::optional<Recurrence> scan;
  /// Whether its stores are the starts and the order of one sort. It then has no axes with a part to play.
  bool sorts = false;
  bool is_backward = false;
  Schedule schedule;
  /// Why it stores funcs that the spec did not ask for.
  std::vector<std::string> notes;
  /// Set with the schedule.
  Strategy strategy;

  bool is_padding() const { return !sorts && stores[0].value.is_const(); }
  /// The streamed reductions, each softmax before the sums that it weighs.
  Exprs reductions() const;
  /// What a step computes before its contractions: softmaxes, and the reductions nested in the streamed ones.
  Exprs scores() const;
  /// The terms that are in the mask of every streamed reduction.
  Expr mask() const;
  /// The axes that all the stores have in common.
  Exprs outer_axes() const;
  bool reads_from(const Stage& writer) const;
  /// The packed number of rows, and the part of it that is known at compile time.
  Expr row_count() const;
  int64_t row_multiple() const;
  /// The rows that share one position of the outermost row axis, as the heads of a group do.
  int64_t rows_per_position() const;
};

struct Pipeline {
  /// The signature, and a declaration for every func that a stage stores.
  Algorithm algorithm;
  std::vector<Stage> stages;
};

/// Groups a bound algorithm's definitions into as few stages as it can. Operands are stored if the run-time
/// dimensions that `sizes` has are large enough to repay that.
Pipeline fuse(const Algorithm& algorithm, const Symbols& sizes = {});

/// Splits each of a stage's outer axes that is divided by a constant: with `h / 4` in use, h becomes
/// 4 * h_group + h_member. If a tensor is named, only the divisions in a read of it count.
void factor_axes(Stage& stage, std::string_view within = {});

/// A stage of its own for one store, whose accesses are guarded and whose reductions are separated already.
Stage stage_for(const Store& store);

/// Where two stages sweep the same scores, each along the other's rows, makes the lighter one's reductions
/// side sums of the heavier one. So the keys' gradient takes in the queries', and the scores are computed
/// once.
///
/// The sums go to a buffer, which one new stage clears and another finishes. False if there are no such
/// stages.
bool join_passes(Pipeline& pipeline);

/// Drops the stage that clears a side sum, where the first tile of rows can overwrite it at no further cost
/// because it sees nearly all the stream anyway. That tile must be the first to add.
void overwrite_side_sums(Pipeline& pipeline);

}  // namespace attnc

#pragma GCC visibility pop
