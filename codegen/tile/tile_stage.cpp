#include "attnc/codegen/tile/tile_stage.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/accumulators.h"
#include "attnc/codegen/tile/range_tables.h"
#include "attnc/codegen/tile/shares.h"
#include "attnc/codegen/tile/slabs.h"
#include "attnc/codegen/tile/tile_scan.h"
#include "attnc/codegen/tile/visibility.h"
#include "attnc/codegen/tile/windows.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

using Rank = TileBuilder::Rank;

/// One way to run a stage, for the sequences that satisfy `applies`.
struct Tiling {
  size_t stage;
  std::string name;
  Lanes lanes;
  int64_t rows;
  int64_t step;
  int64_t warps;
  Expr applies = true;
  /// A limit on the rows of those sequences, if there is one.
  Expr most_rows;
  /// Undefined if the stream is not split.
  Expr splits;
  /// Whether one task takes all the tiles of rows.
  bool is_serial = false;
  /// The image that the mask sees in the rows and the keys, if any, and whether tiles of rows are patches of
  /// it.
  ImageSides image;
  bool has_patches = false;
  /// What the mask reads for each key, where its range over each step is in a table.
  std::vector<Bracket> brackets;
  /// Set if `splits` is a total that the sequences share.
  struct Sharing {
    Expr sequence;
    /// The rows that one place holds, a sequence's tiles of them, and the places of all.
    int64_t rows;
    Expr tiles;
    Expr places;
    /// Whether the tasks are the places themselves, as they are before the merge.
    bool is_grid = true;
  };
  std::optional<Sharing> sharing;
  /// Set if a launch takes one slab.
  std::optional<Slabs> slabs;
};

bool first_rows_see_most(const Stage& stage) {
  if (stage.rows.empty() || stage.stream.empty()) return false;
  int64_t growth = 0;
  for (const Expr& term : flatten(Reduction::of(stage.reductions()[0]).where, Op::And)) {
    if ((term.op() == Op::Less || term.op() == Op::LessEqual) && term[0].type() == Type::Int)
      growth += slope(term[1] - term[0], stage.rows[0]).value_or(0);
  }
  return growth < 0;
}

/// Builds one kernel of a stage. Making it lays out the grid and moves the stage into a tile's coordinates.
class StageTiler {
 public:
  StageTiler(const Stage& stage, const Tiling& tiling, Program& program)
      : stage_(stage),
        tiling_(tiling),
        program_(program),
        kernel_{.stage = tiling.stage,
                .strategy = stage.strategy,
                .real = program.algorithm.real_type(),
                .lanes = tiling.lanes,
                .row_multiple = std::gcd(
                    tiling.has_patches ? stage.rows_per_position() : stage.row_multiple(), tiling.rows),
                .warps = tiling.warps,
                .stages = stage.schedule.stages.value_or(1),
                .names = program.names},
        builder_(kernel_, program),
        tests_(kernel_, program) {
    kernel_.register_rows = stage.schedule.register_rows;
    kernel_.register_vectors = stage.schedule.register_vectors;
    const bool takes_places = tiling.sharing && tiling.sharing->is_grid;
    for (const Expr& axis : subtract(stage.tasks, serial_tasks())) {
      if (takes_places && axis.same(tiling.sharing->sequence)) continue;
      if (writes_slabs() && axis.same(tiling.slabs->axis)) {
        const Expr& size = tiling.slabs->size;
        place(axis, builder_.let(axis.name(), program.slab * size + grid_axis("in_slab", size), true));
        continue;
      }
      const bool is_tiled = axis.same(stage.interleaved) && tiling.lanes == Lanes::Width;
      const int64_t size = is_tiled ? stage.schedule.tile_tasks.value_or(1) : 1;
      place(axis, size > 1 ? tile_across_grid(axis, size, Rank::Outer) : task_axis(axis));
    }
    if (!tiling.is_serial) place_rows(kernel_.row_tile = takes_places ? take_place() : row_tiles());
    for (const Expr& axis : stage.columns) {
      place(axis, builder_.whole_axis(axis, Rank::Column));
    }
    if (const Expr& axis = stage.tiled_column; axis.defined()) {
      place(axis, tile_across_grid(axis, stage.schedule.tile_columns.value_or(1), Rank::Column));
    }
  }

  TileKernel whole() && {
    for_rows([&] {
      if (stage_.scan) return tile_scan(stage_, positions_, tiling_.step, builder_);
      Accumulators state = start();
      if (!stage_.side_sums.empty() && !tiling_.is_serial) {
        stream_in_turn(state);
      } else if (!stage_.stream.empty()) {
        stream(state, 0, {}, {});
      }
      store(state.finish());
    });
    return finish("");
  }

  /// Streams one split, and leaves its state in new workspace buffers, whose names are added to `partials`.
  TileKernel partial(std::vector<std::string>& partials) && {
    const Expr split = share_ ? share_->own_split : grid_axis("split", tiling_.splits);
    for_rows([&] {
      Accumulators state = start();
      if (reads_slabs()) {
        stream(state, 1, {{here(stage_.stream[0]), program_.slab}}, {});
      } else {
        stream(state, 0, {}, split);
      }
      state.settle();
      ExprMap<Expr> stored;
      for (const Expr& tile : state.tiles()) {
        const std::string name =
            program_.names.fresh(kernel_.names.fresh(tiling_.name + "_" + tile.name() + "_parts"));
        const Slot slot = slot_of(tile, split);
        program_.buffers.push_back(
            {name, Buffer::Role::Workspace, program_.algorithm.real_type(), slot.shape});
        const Expr& width = slot.shape.back();
        program_.buffers.back().is_aligned =
            stage_.strategy.merges_single_rows && tile.operands().size() > 1 && width.is_const() &&
            width.integer() * static_cast<int64_t>(size_of(kernel_.real)) % kChunkBytes == 0;
        stored[tile] = Expr::make(Op::Read, Type::Real, slot.indices, name);
        partials.push_back(name);
      }
      // The slabs all leave their state in one place, so each takes in what the earlier ones have left.
      if (reads_slabs()) builder_.when(program_.slab > 0, [&] { state.merge(stored); });
      for (const Expr& tile : state.tiles()) builder_.assign(stored.at(tile), tile);
    });
    if (share_) {
      // Some places are left over.
      Block& body = kernel_.body;
      const Block work(body.begin() + static_cast<ptrdiff_t>(share_->searches), body.end());
      body.erase(body.begin() + static_cast<ptrdiff_t>(share_->searches), body.end());
      body.emplace_back(If{here(tiling_.sharing->sequence < tiling_.sharing->sequence.extent()), work});
    }
    return finish("_partial");
  }

  TileKernel merge(const std::vector<std::string>& partials) && {
    if (tiling_.sharing) find_share(make_shares());
    Accumulators state = start();
    const Expr split = natural(kernel_.names.fresh("split"));
    const Expr count = share_ ? share_->splits : here(tiling_.splits);
    const int64_t step = stage_.schedule.tile_splits.value_or(1);
    builder_.nest(Loop{split, 0, count, step}, [&] {
      // A GPU has hundreds of splits and few rows, so a task takes one row, and the splits take the rows'
      // place.
      const Tiled parts = step > 1 ? tile_from("part", split, count, step, Rank::Row) : Tiled{{}, split};
      if (step > 1) kernel_.row = parts.axis;
      ExprMap<Expr> stored;
      for (const Expr& tile : state.tiles()) {
        const std::string& name = partials[stored.size()];
        stored[tile] = Expr::make(Op::Read, Type::Real, slot_of(tile, parts.position).indices, name);
      }
      state.merge(stored, parts.axis);
    });
    store(state.finish());
    return finish("_merge");
  }

  TileWalk walk() && {
    walk_ = {.rows = here(stage_.row_count()),
             .row = packed_row_,
             .tile_rows = tiling_.rows,
             .tile_keys = tiling_.step};
    Accumulators state = start();
    stream(state, 0, {}, {});
    walk_->kernel = std::move(kernel_);
    return std::move(*walk_);
  }

 private:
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
  /// The first tile of rows then takes every step, even if it has no rows.
  bool overwrites_side_sums() const {
    return !stage_.side_sums.empty() && stage_.side_sums[0].first_overwrites;
  }
  bool reads_slabs() const { return tiling_.slabs && tiling_.slabs->are_read(); }
  bool writes_slabs() const { return tiling_.slabs && !tiling_.slabs->are_read(); }
  void place(const Expr& axis, const Expr& position) { positions_[axis] = position; }

  /// `extent` is in the stage's own terms, and so is `most` if it is given, which limits it more plainly.
  Expr grid_axis(const std::string& hint, const Expr& extent, const Expr& most = {}) {
    if (here(extent).is(1)) return 0;
    const Expr limit = limits(most.defined() ? most : extent, program_.algorithm).high;
    return kernel_.grid.emplace_back(GridAxis{natural(kernel_.names.fresh(hint)), here(extent), limit}).index;
  }

  Expr task_axis(const Expr& axis) {
    Expr index = grid_axis(axis.name(), axis.extent());
    if (!index.is_const()) kernel_.grid.back().task = axis;
    return index;
  }

  Shares make_shares() {
    const Tiling::Sharing& sharing = *tiling_.sharing;
    return {builder_, sharing.sequence, stage_.stream[0].extent(), sharing.tiles, tiling_.splits};
  }

  void find_share(const Shares& shares) {
    const Tiling::Sharing& sharing = *tiling_.sharing;
    const Expr position = here(sharing.sequence);
    const Expr splits = builder_.let("own_splits", shares.splits(position), true);
    const Expr tiles = builder_.let("row_tiles", here(sharing.tiles), true);
    Expr first = shares.first_place(position);
    // Offsets that fall can make more places than there is room for.
    if (!sharing.is_grid) first = min(first, sharing.places - tiles * splits);
    share_ = {splits, tiles, builder_.let("first_place", first, true)};
  }

  /// Finds the sequence and the split that this task's place stands for, and gives the tile of rows.
  Expr take_place() {
    const Expr own = grid_axis("place", tiling_.sharing->places);
    const Shares shares = make_shares();
    const Expr& sequence = tiling_.sharing->sequence;
    place(sequence, builder_.let(sequence.name(), shares.sequence_at(own), true));
    const size_t searches = kernel_.body.size();
    find_share(shares);
    share_->searches = searches;
    const Expr within = builder_.let("turn", own - share_->first_place, true);
    const Expr tiles = simplify(max(share_->tiles, 1));
    share_->own_split = builder_.let("split", within / tiles, true);
    return builder_.let("row_tile", within - share_->own_split * tiles, true);
  }

  /// The tile of up to `size` positions from `first`, which stops short at `end`.
  Tiled tile_from(const std::string& name, const Expr& first, const Expr& end, int64_t size, Rank rank) {
    const Expr origin = builder_.let(name + "0", first, true);
    tests_.align(origin, tests_.factor_of(first));
    const Expr count = simplify(min(end - origin, size));
    // A tile of rows may be empty, but a step never is.
    const bool is_full =
        rank == Rank::Stream
            ? !end.is(0) && tests_.factor_of(end) % size == 0 && tests_.factor_of(first) % size == 0
            : end.is_const() && end.integer() % size == 0 && simplify(first % size).is(0);
    const int64_t capacity = end.is_const() ? std::min(size, end.integer()) : size;
    const Expr axis =
        builder_.axis(name, is_full ? size : builder_.let(name + "_count", count, true), capacity, rank);
    return {axis, origin + axis};
  }

  Expr tile_across_grid(const Expr& axis, int64_t size, Rank rank) {
    const Expr first = grid_axis(axis.name() + "_tile", ceil_div(max(axis.extent(), 0), size)) * size;
    return tile_from(axis.name(), first, here(axis.extent()), size, rank).position;
  }

  Patches patches() const { return {tiling_.image, tiling_.rows / stage_.rows_per_position()}; }

  Expr tiles_of(const Expr& rows) const {
    return tiling_.has_patches ? patches().count(simplify(rows / stage_.rows_per_position()))
                               : ceil_div(max(rows, overwrites_side_sums() ? 1 : 0), tiling_.rows);
  }

  Expr row_tiles() {
    const Expr rows = stage_.row_count();
    const Expr tiles = select(tiling_.applies, tiles_of(rows), 0);
    if (!any_node(rows, [](const Expr& e) { return e.op() == Op::Read || e.op() == Op::Axis; }))
      return grid_axis("row_tile", tiles);
    if (tiling_.most_rows.defined())
      return grid_axis("row_tile", tiles, tiles_of(min(rows, tiling_.most_rows)));
    Expr index = grid_axis("row_tile", tiles, tiles_of(rows));
    // A run has at most one tile more than fit whole between its start and the next one's.
    if (const auto runs = packed_runs(rows, program_.algorithm); runs && !here(runs->axis).is_const()) {
      kernel_.grid.back().packing = {here(runs->axis), here(runs->start / tiling_.rows + runs->axis),
                                     simplify(runs->total / tiling_.rows + runs->axis.extent())};
    }
    return index;
  }

  /// The task axes whose positions add to the same elements of a side sum, and so must take turns.
  Exprs serial_tasks() const {
    Exprs axes;
    for (const SideSum& sum : stage_.side_sums)
      axes = unite(axes, subtract(stage_.tasks, sum.target.free_axes()));
    return tiling_.is_serial ? axes : Exprs{};
  }

  /// Builds `fill` for this task's tile of rows, or for each of them in turn.
  void for_rows(const std::function<void()>& fill, size_t level = 0) {
    if (!tiling_.is_serial) return fill();
    if (const Exprs serial = serial_tasks(); level < serial.size()) {
      const Expr turn = natural(kernel_.names.fresh(serial[level].name()));
      return builder_.nest(Loop{turn, 0, here(serial[level].extent()), 1}, [&] {
        place(serial[level], turn);
        for_rows(fill, level + 1);
      });
    }
    const Expr index = natural(kernel_.names.fresh("row_tile"));
    const Expr tiles = select(tiling_.applies, tiles_of(stage_.row_count()), 0);
    builder_.nest(Loop{index, 0, here(tiles), 1}, [&] {
      place_rows(index);
      fill();
    });
  }

  Tiled patch_at(const Expr& patch) {
    const int64_t group = stage_.rows_per_position();
    const Box box = patches().at(patch);
    const Expr count =
        builder_.let("row_count", box.count_below(here(stage_.rows[0].extent())) * group, true);
    const Expr row = builder_.axis("row", count, tiling_.rows, Rank::Row);
    return {row, simplify(box.position(patches().offsets(row / group)) * group + row % group)};
  }

  /// The tiles with the most work start first. Under a causal mask those are the last queries, or the first
  /// keys.
  void place_rows(const Expr& turn) {
    const Expr count = here(stage_.row_count());
    const Expr tile = turn.is(0) || first_rows_see_most(stage_) || overwrites_side_sums()
                          ? turn
                          : ceil_div(count, tiling_.rows) - 1 - turn;
    const Tiled rows = tiling_.has_patches
                           ? patch_at(turn)
                           : tile_from("row", simplify(tile * tiling_.rows), count, tiling_.rows, Rank::Row);
    kernel_.row = rows.axis;
    // An axis of one position would take lanes from the others.
    packed_row_ = stage_.strategy.merges_single_rows && tiling_.rows == 1
                      ? simplify(rows.position - rows.axis)
                      : rows.position;
    Expr rest = packed_row_;
    for (size_t n = stage_.rows.size(); n-- > 0;) {
      const Expr& axis = stage_.rows[n];
      place(axis, n == 0 ? rest : rest % axis.extent());
      if (n > 0) rest = rest / axis.extent();
    }
  }

  Accumulators start() {
    Exprs reductions;
    for (const Expr& reduction : stage_.reductions()) add_unique(reductions, here(reduction));
    std::vector<SideSum> side_sums;
    for (const auto& [target, value, where, first_overwrites] : stage_.side_sums)
      side_sums.push_back({here(target), here(value), here(where), first_overwrites});
    return {builder_, reductions, side_sums};
  }

  /// Narrows a loop to one split. The parts are whole steps, counted from the first visible position. With
  /// side sums they are counted from 0, so that no two tasks add to one element.
  void narrow(Reach& reach, const Expr& axis, const Expr& split, int64_t step) {
    const Expr begin = tiling_.is_serial ? 0 : builder_.let("first", reach.begin, true);
    const Expr end = builder_.let("limit", tiling_.is_serial ? axis.extent() : reach.end);
    const Expr even =
        ceil_div(ceil_div(max(end - begin, 0), step), share_ ? share_->splits : tiling_.splits) * step;
    const std::optional<int64_t>& fixed = stage_.schedule.split_length;
    const Expr length = fixed ? Expr(*fixed) : builder_.let("split_length", even, true);
    const Expr start = builder_.let("begin", begin + split * length, true);
    reach.begin = tiling_.is_serial ? max(start, reach.begin) : start;
    reach.end = min(tiling_.is_serial ? reach.end : end, start + length);
  }

  /// `e` with the streamed `axis` at a step's positions. The tests learn what is known of that step's reads.
  Expr in_step(const Expr& e, const ExprMap<Expr>& at, const Expr& axis, const Expr& position) {
    const auto placed = [&](const Expr& part) { return simplify(substitute(part, {{axis, position}})); };
    const auto from_stage = [&](const Expr& part) { return placed(substitute(here(part), at)); };
    for (const auto& [read, between] : tiling_.brackets)
      tests_.bracket(from_stage(read), {from_stage(between.low), from_stage(between.high)});
    return placed(e);
  }

  /// Drops the steps at either end that the tables of ranges rule out. Under packed documents that is nearly
  /// all.
  void skip_far_steps(Reach& reach, const ExprMap<Expr>& at, const Expr& axis, int64_t step) {
    Exprs tabulated;
    for (const Bracket& bracket : tiling_.brackets) tabulated.push_back(substitute(here(bracket.read), at));
    Exprs terms = flatten(reach.rest, Op::And);
    std::erase_if(terms, [&](const Expr& term) {
      const Exprs reads =
          collect(term, [&](const Expr& e) { return e.op() == Op::Read && e.depends_on(axis); });
      return reads.empty() || !subtract(reads, tabulated).empty();
    });
    const Expr number = natural(kernel_.names.fresh("step"));
    const Expr keys = tile_axis(kernel_.names.fresh(axis.name()), min(reach.end - number * step, step), step);
    const Expr test = in_step(all_of(terms), at, axis, number * step + keys);
    const Run steps = narrowest_run(builder_, {reach.begin / step, ceil_div(reach.end, step)}, number,
                                    tests_.coverage(true, test, builder_.block()).some);
    reach.begin = reach.begin.is(0) ? steps.begin * step : max(reach.begin, steps.begin * step);
    reach.end = min(reach.end, steps.end * step);
  }

  /// Builds the loop over streamed axis `level`, and those inside it.
  void stream(Accumulators& state, size_t level, ExprMap<Expr> at, const Expr& split) {
    const Expr bound = here(stage_.stream[level]);
    const Expr axis = substitute(bound, at);
    const bool is_last = level + 1 == stage_.stream.size();
    const bool is_tiled = is_last && stage_.tiles_stream;
    const int64_t step = is_tiled ? tiling_.step : 1;
    const Expr mask = is_last ? substitute(state.common_mask(), at) : Expr(true);
    Reach reach = tests_.reach(mask, axis, builder_.block());
    const bool ends_early = !reach.end.same(axis.extent());
    if (is_tiled && !tiling_.brackets.empty() && stage_.strategy.searches_steps)
      skip_far_steps(reach, at, axis, step);
    if (split.defined() && level == stage_.split_level) narrow(reach, axis, split, step);

    Run run{builder_.let("begin", reach.begin, true), builder_.let("end", reach.end)};
    if (run.end.op() == Op::Symbol && !run.end.same(reach.end))
      tests_.align(run.end, tests_.factor_of(reach.end));
    std::optional<Box> box;
    if (is_tiled && !tiling_.image.empty()) {
      box = visible_box(builder_, tests_, tiling_.image, mask, axis, run);
      if (const Patches keys(tiling_.image, step);
          stage_.strategy.streams_patches && tiling_.has_patches && keys.are_compact()) {
        stream_patches(state, at, bound, keys, *box, run.end);
        if (level == 0) state.end_stream();
        return;
      }
      run = {builder_.let("box_begin", box->count_below(run.begin), true),
             builder_.let("box_end", box->count_below(run.end))};
    }
    const Expr index = natural(kernel_.names.fresh(axis.name() + (is_tiled ? "0" : "")));
    tests_.align(index, box ? 1 : std::gcd(step, tests_.factor_of(simplify(reach.begin))));
    // Where a causal mask ends the loop, the nearest keys come last. They tend to score highest, and with the
    // row maximum known early, more of the other steps have no weight.
    // Roles run a loop's first step apart from the others, so that had better be the short one.
    const bool backwards = is_tiled && tiling_.lanes == Lanes::Rows &&
                           (stage_.strategy.has_roles || (state.skips_zero_weights() && ends_early));
    Expr step_axis;
    builder_.nest(
        Loop{.index = index, .begin = run.begin, .end = run.end, .step = step, .backwards = backwards}, [&] {
          Tiled tiled =
              is_tiled ? tile_from(axis.name(), index, run.end, step, Rank::Stream) : Tiled{{}, index};
          if (box) tiled.position = positions_in_step(builder_, *box, index, tiled.axis);
          step_axis = tiled.axis;
          // Nearly every step of a box has both hidden and visible keys, so none is worth a test.
          Coverage coverage{true, false};
          if (is_last && !box) {
            coverage = tests_.coverage(in_step(mask, at, axis, tiled.position),
                                       in_step(reach.rest, at, axis, tiled.position), builder_.block());
          }
          at[bound] = tiled.position;
          if (!is_last) return stream(state, level + 1, at, split);
          builder_.when(coverage.some, [&] { take_step(state, at, tiled, coverage.all); });
        });
    std::get<Loop>(builder_.block().back()).axis = step_axis;
    if (level == 0) state.end_stream();
  }

  /// Builds the loop over the streamed `axis` as one over the patches that cover `box`. No key from `end` on
  /// is read.
  void stream_patches(Accumulators& state, ExprMap<Expr> at, const Expr& axis, const Patches& keys,
                      const Box& box, const Expr& end) {
    const Box cover = keys.cover(builder_, box);
    const Expr number = natural(kernel_.names.fresh("patch"));
    Expr step_axis;
    builder_.nest(Loop{number, 0, builder_.let("steps", product_of(cover.sizes, Type::Int), true), 1}, [&] {
      const Box patch = keys.within(builder_, cover, number);
      const Expr count = builder_.let(axis.name() + "_count", patch.count_below(end), true);
      step_axis = builder_.axis(axis.name(), count, tiling_.step, Rank::Stream);
      const Expr position = patch.position(keys.offsets(step_axis));
      at[axis] = position;
      const Expr mask = state.common_mask();
      at[mask] = by_coordinates(simplify(substitute(mask, at)), tiling_.image, step_axis);
      take_step(state, at, {step_axis, position}, false);
    });
    std::get<Loop>(builder_.block().back()).axis = step_axis;
  }

  void take_step(Accumulators& state, const ExprMap<Expr>& at, const Tiled& keys, const Expr& unmasked) {
    if (walk_) {
      walk_->key_axis = keys.axis;
      walk_->key = keys.position;
      walk_->is_whole = symbol(kernel_.names.fresh("is_whole"));
      return builder_.assign(walk_->is_whole, to_int(unmasked));
    }
    // A block's number is a scalar in a tile that lies within one block, so the mask reads it once.
    ExprMap<Expr> settled = at;
    for (const Expr& read : collect(state.common_mask(), [](const Expr& e) { return e.op() == Op::Read; })) {
      for (const Expr& index : read.operands()) {
        const Expr value =
            index.op() == Op::Div ? tests_.only_value(simplify(substitute(index, at))) : Expr();
        if (value.defined()) settled[index] = value;
      }
    }
    state.step(settled, keys.axis, unmasked);
  }

  /// Builds one loop over all the streamed axes, for tasks that add to the same side sums. They all number a
  /// step alike, from the end of the last axis down, so that under a causal mask they all start together.
  void stream_in_turn(Accumulators& state) {
    Exprs outer;
    for (const Expr& axis : stage_.stream) outer.push_back(here(axis));
    const Expr axis = outer.back();
    outer.pop_back();
    int64_t others = 1;
    for (const Expr& other : outer) others *= other.extent().integer();
    Exprs common;
    Exprs by_other;
    for (const Expr& term : flatten(state.common_mask(), Op::And))
      (intersect(term.free_axes(), outer).empty() ? common : by_other).push_back(term);
    const Reach reach = tests_.reach(all_of(common), axis, builder_.block());
    const Expr takes_all = overwrites_side_sums() ? kernel_.row_tile == 0 : Expr(false);
    const int64_t step = tiling_.step;
    const Expr end = builder_.let("end", max(reach.end, 0), true);
    const Expr steps = builder_.let("steps", ceil_div(max(axis.extent(), 0), step), true);
    const Expr first = builder_.let("first_turn", (steps - ceil_div(end, step)) * others, true);
    const Expr limit = builder_.let(
        "turn_limit",
        (steps - builder_.let("begin", select(takes_all, 0, reach.begin), true) / step) * others);

    const Expr number = natural(kernel_.names.fresh("turn"));
    Expr step_axis;
    builder_.nest(Loop{number, first, limit, 1}, [&] {
      const Tiled tiled =
          tile_from(axis.name(), (steps - 1 - number / others) * step, end, step, Rank::Stream);
      step_axis = tiled.axis;
      ExprMap<Expr> at = {{axis, tiled.position}};
      Expr rest = number;
      for (const Expr& other : outer) {
        at[other] = builder_.let(other.name(), rest % other.extent(), true);
        rest = rest / other.extent();
      }
      const auto placed = [&](const Expr& e) { return in_step(substitute(e, at), at, axis, tiled.position); };
      const Coverage coverage = tests_.coverage(placed(state.common_mask()),
                                                placed(reach.rest && all_of(by_other)), builder_.block());
      builder_.when(takes_all || coverage.some, [&] { take_step(state, at, tiled, coverage.all); });
    });
    Loop& loop = std::get<Loop>(builder_.block().back());
    loop.axis = step_axis;
    if (stage_.strategy.side_sums != Strategy::Sharing::InTurn || kernel_.row_tile.is_const()) return;
    const Turn finished = declare_turns();
    expand_leaves(loop.body, [&](Statement statement, Block& out) {
      if (statement.is<Copy>()) out.emplace_back(Turn{finished.words, finished.first, finished.rank, number});
      out.push_back(std::move(statement));
    });
    builder_.block().emplace_back(finished);
  }

  /// Makes room for the words by which the tiles of rows take turns, and gives the turn that ends a task.
  Turn declare_turns() {
    const Algorithm& algorithm = program_.algorithm;
    Expr words = 2 * ceil_div(max(longest(Axis("row", stage_.row_count()), algorithm), 1), tiling_.rows);
    Expr first = 0;
    for (const Expr& axis : stage_.tasks) {
      first = first + positions_.at(axis) * words;
      words = words * longest(axis, algorithm);
    }
    return {symbol(declare_counters("_turns", simplify(words))), simplify(first), kernel_.row_tile};
  }

  std::string declare_counters(const std::string& suffix, const Expr& count) {
    const std::string name = program_.names.fresh(kernel_.names.fresh(tiling_.name + suffix));
    program_.buffers.push_back({.name = name,
                                .role = Buffer::Role::Workspace,
                                .dtype = DType::I32,
                                .shape = {count},
                                .starts_zeroed = true});
    return name;
  }

  /// Where one split's copy of a state tile lies in the workspace.
  Slot slot_of(const Expr& tile, const Expr& split) const {
    const Algorithm& algorithm = program_.algorithm;
    Slot slot;
    // A tile that is the same along one of the kernel's axes is kept at that axis's first position. A merge
    // of single rows cannot tell which that is, so for it every row gets its copy.
    const Exprs kept =
        stage_.strategy.merges_single_rows ? unite(tile.operands(), {kernel_.row}) : tile.operands();
    const auto add = [&](const Expr& position, const Expr& extent) {
      ExprMap<Expr> absent;
      for (const Expr& axis : subtract(position.free_axes(), kept)) absent[axis] = 0;
      slot.indices.push_back(simplify(substitute(position, absent)));
      slot.shape.push_back(simplify(extent));
    };
    const auto add_axis = [&](const Expr& axis) { add(positions_.at(axis), longest(axis, algorithm)); };
    const auto runs = tiling_.most_rows.defined() ? std::nullopt : packed_runs(stage_.row_count(), algorithm);
    // Sequences that lie end to end need no axis of their own.
    const Expr packed = share_ ? tiling_.sharing->sequence : runs ? runs->axis : Expr();
    std::ranges::for_each(packed.defined() ? subtract(stage_.tasks, {packed}) : stage_.tasks, add_axis);
    if (share_) {
      const int64_t rows = tiling_.sharing->rows;
      add((share_->first_place + split * share_->tiles) * rows + packed_row_, tiling_.sharing->places * rows);
    } else {
      add(split, longest(Axis("split", tiling_.splits), algorithm));
      const Expr rows = runs ? runs->total : longest(Axis("row", stage_.row_count()), algorithm);
      add(runs ? here(runs->start) + packed_row_ : packed_row_,
          tiling_.most_rows.defined() ? min(rows, tiling_.most_rows) : rows);
    }
    if (stage_.tiled_column.defined()) add_axis(stage_.tiled_column);
    for (const Expr& axis : stage_.columns) {
      if (tile.depends_on(positions_.at(axis))) add_axis(axis);
    }
    return slot;
  }

  void store(const ExprMap<Expr>& finished) {
    for (const Store& store : stage_.stores) {
      // What all the tiles of columns compute alike, the first one stores.
      const Expr& column = stage_.tiled_column;
      const Expr position = column.defined() && !store.target.depends_on(column) ? here(column) : Expr(0);
      const Exprs within = position.free_axes();
      builder_.when(within.empty() ? Expr(true) : position - within[0] == 0,
                    [&] { builder_.assign(here(store.target), substitute(here(store.value), finished)); });
    }
  }

  TileKernel finish(std::string_view suffix) {
    rewrite_all(kernel_.body, [&](const Expr& e) { return tests_.without_carries(e); });
    if (tiling_.slabs) kernel_.slabs = tiling_.slabs->count;
    if (writes_slabs()) {
      // The last slab may be short.
      const Expr& axis = tiling_.slabs->axis;
      kernel_.body = {If{inline_lets(here(axis < axis.extent()), kernel_.body), kernel_.body}};
    }
    // The counter from which roles draw their tasks is cleared once a call, and not once a slab.
    kernel_.strategy.has_roles &= tiling_.lanes == Lanes::Rows && !tiling_.slabs;
    if (kernel_.strategy.has_roles) kernel_.counter = declare_counters("_tasks", 1);
    kernel_.name = program_.names.fresh(tiling_.name + std::string(suffix));
    return std::move(kernel_);
  }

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

bool tiles_scores(const Stage& stage, const Tiling& tiling) {
  return tiling.lanes == Lanes::Rows && !stage.rows.empty() && !stage.stream.empty() && stage.tiles_stream;
}

/// Makes a tiling's split count a total, of which each position of the other task axes has an equal part.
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

/// The ways in which a stage runs: one, or with mixed lanes, one for many rows and one for few.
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

}  // namespace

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
