#pragma once

#include <functional>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/accumulators.h"
#include "attnc/codegen/tile/shares.h"
#include "attnc/codegen/tile/tile_stage.h"
#include "attnc/codegen/tile/tiling.h"
#include "attnc/codegen/tile/visibility.h"

namespace attnc {

/// Builds one kernel of a stage. Making it lays out the grid and moves the stage into a tile's coordinates.
class StageTiler {
 public:
  StageTiler(const Stage& stage, const Tiling& tiling, Program& program);
  TileKernel whole() &&;
  /// Streams one split, and leaves its state in new workspace buffers, whose names are added to `partials`.
  TileKernel partial(std::vector<std::string>& partials) &&;
  TileKernel merge(const std::vector<std::string>& partials) &&;
  TileWalk walk() &&;

 private:
  using Rank = TileBuilder::Rank;

  struct Tiled {
    Expr axis;
    Expr position;
  };

  struct Slot {
    Exprs indices;
    Exprs shape;
  };

  /// What this task's sequence has of the splits that all share.
  struct Share {
    Expr splits;
    Expr tiles;
    Expr first_place;
    /// Before the merge: this task's split, and the count of the statements that find its sequence.
    Expr own_split;
    size_t searches = 0;
  };

  Expr here(const Expr& e) const { return simplify(substitute(e, positions_)); }
  bool reads_slabs() const { return tiling_.slabs && tiling_.slabs->are_read(); }
  bool writes_slabs() const { return tiling_.slabs && !tiling_.slabs->are_read(); }
  void place(const Expr& axis, const Expr& position) { positions_[axis] = position; }

  Patches patches() const { return {tiling_.image, tiling_.rows / stage_.rows_per_position()}; }

  // The grid, and the rows of a task: stage_grid.cpp.
  /// `extent` is in the stage's own terms, and so is `most` if it is given, which limits it more plainly.
  Expr grid_axis(const std::string& hint, const Expr& extent, const Expr& most = {});
  Expr task_axis(const Expr& axis);
  Shares make_shares();
  void find_share(const Shares& shares);
  /// Finds the sequence and the split that this task's place stands for, and gives the tile of rows.
  Expr take_place();
  /// The tile of up to `size` positions from `first`, which stops short at `end`.
  Tiled tile_from(const std::string& name, const Expr& first, const Expr& end, int64_t size, Rank rank);
  Expr tile_across_grid(const Expr& axis, int64_t size, Rank rank);
  Expr tiles_of(const Expr& rows) const;
  Expr row_tiles();
  /// The task axes whose positions add to the same elements of a side sum, and so must take turns.
  Exprs serial_tasks() const;
  /// Builds `fill` for this task's tile of rows, or for each of them in turn.
  void for_rows(const std::function<void()>& fill, size_t level = 0);
  Tiled patch_at(const Expr& patch);
  /// The tiles with the most work start first. Under a causal mask those are the last queries, or the first
  /// keys.
  void place_rows(const Expr& turn);

  // The loops over the streamed axes: stage_stream.cpp.
  /// Narrows a loop to one split. The parts are whole steps, counted from the first visible position. With
  /// side sums they are counted from 0, so that no two tasks add to one element.
  void narrow(Reach& reach, const Expr& axis, const Expr& split, int64_t step);
  /// `e` with the streamed `axis` at a step's positions. The tests learn what is known of that step's reads.
  Expr in_step(const Expr& e, const ExprMap<Expr>& at, const Expr& axis, const Expr& position);
  /// Drops the steps at either end that the tables of ranges rule out. Under packed documents that is nearly
  /// all.
  void skip_far_steps(Reach& reach, const ExprMap<Expr>& at, const Expr& axis, int64_t step);
  /// Builds the loop over streamed axis `level`, and those inside it.
  void stream(Accumulators& state, size_t level, ExprMap<Expr> at, const Expr& split);
  /// Builds the loop over the streamed `axis` as one over the patches that cover `box`. No key from `end` on
  /// is read.
  void stream_patches(Accumulators& state, ExprMap<Expr> at, const Expr& axis, const Patches& keys,
                      const Box& box, const Expr& end);
  void take_step(Accumulators& state, const ExprMap<Expr>& at, const Tiled& keys, const Expr& unmasked);
  /// Builds one loop over all the streamed axes, for tasks that add to the same side sums. They all number a
  /// step alike, from the end of the last axis down, so that under a causal mask they all start together.
  void stream_in_turn(Accumulators& state);
  /// Makes room for the words by which the tiles of rows take turns, and gives the turn that ends a task.
  Turn declare_turns();

  // The state, and where it goes.
  /// The first tile of rows then takes every step, even if it has no rows.
  bool overwrites_side_sums() const;
  Accumulators start();
  std::string declare_counters(const std::string& suffix, const Expr& count);
  /// Where one split's copy of a state tile lies in the workspace.
  Slot slot_of(const Expr& tile, const Expr& split) const;
  void store(const ExprMap<Expr>& finished);
  TileKernel finish(std::string_view suffix);

  const Stage& stage_;
  const Tiling& tiling_;
  Program& program_;
  TileKernel kernel_;
  TileBuilder builder_;
  TileTests tests_;
  /// Set while the steps are only being recorded.
  std::optional<TileWalk> walk_;
  ExprMap<Expr> positions_;
  Expr packed_row_;
  std::optional<Share> share_;
};

}  // namespace attnc
