#include <algorithm>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/tile/stage_tiler.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

bool first_rows_see_most(const Stage& stage) {
  if (stage.rows.empty() || stage.stream.empty()) return false;
  int64_t growth = 0;
  for (const Expr& term : flatten(Reduction::of(stage.reductions()[0]).where, Op::And)) {
    if ((term.op() == Op::Less || term.op() == Op::LessEqual) && term[0].type() == Type::Int)
      growth += slope(term[1] - term[0], stage.rows[0]).value_or(0);
  }
  return growth < 0;
}

}  // namespace

Expr StageTiler::grid_axis(const std::string& hint, const Expr& extent, const Expr& most) {
  if (here(extent).is(1)) return 0;
  const Expr limit = limits(most.defined() ? most : extent, program_.algorithm).high;
  return kernel_.grid.emplace_back(GridAxis{natural(kernel_.names.fresh(hint)), here(extent), limit}).index;
}

Expr StageTiler::task_axis(const Expr& axis) {
  Expr index = grid_axis(axis.name(), axis.extent());
  if (!index.is_const()) kernel_.grid.back().task = axis;
  return index;
}

Shares StageTiler::make_shares() {
  const Tiling::Sharing& sharing = *tiling_.sharing;
  return {builder_, sharing.sequence, stage_.stream[0].extent(), sharing.tiles, tiling_.splits};
}

void StageTiler::find_share(const Shares& shares) {
  const Tiling::Sharing& sharing = *tiling_.sharing;
  const Expr position = here(sharing.sequence);
  const Expr splits = builder_.let("own_splits", shares.splits(position), true);
  const Expr tiles = builder_.let("row_tiles", here(sharing.tiles), true);
  Expr first = shares.first_place(position);
  // Offsets that fall can make more places than there is room for.
  if (!sharing.is_grid) first = min(first, sharing.places - tiles * splits);
  share_ = {splits, tiles, builder_.let("first_place", first, true)};
}

Expr StageTiler::take_place() {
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

StageTiler::Tiled StageTiler::tile_from(const std::string& name, const Expr& first, const Expr& end,
                                        int64_t size, Rank rank) {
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

Expr StageTiler::tile_across_grid(const Expr& axis, int64_t size, Rank rank) {
  const Expr first = grid_axis(axis.name() + "_tile", ceil_div(max(axis.extent(), 0), size)) * size;
  return tile_from(axis.name(), first, here(axis.extent()), size, rank).position;
}

Expr StageTiler::tiles_of(const Expr& rows) const {
  return tiling_.has_patches ? patches().count(simplify(rows / stage_.rows_per_position()))
                             : ceil_div(max(rows, overwrites_side_sums() ? 1 : 0), tiling_.rows);
}

Expr StageTiler::row_tiles() {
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

Exprs StageTiler::serial_tasks() const {
  Exprs axes;
  for (const SideSum& sum : stage_.side_sums)
    axes = unite(axes, subtract(stage_.tasks, sum.target.free_axes()));
  return tiling_.is_serial ? axes : Exprs{};
}

void StageTiler::for_rows(const std::function<void()>& fill, size_t level) {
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

StageTiler::Tiled StageTiler::patch_at(const Expr& patch) {
  const int64_t group = stage_.rows_per_position();
  const Box box = patches().at(patch);
  const Expr count = builder_.let("row_count", box.count_below(here(stage_.rows[0].extent())) * group, true);
  const Expr row = builder_.axis("row", count, tiling_.rows, Rank::Row);
  return {row, simplify(box.position(patches().offsets(row / group)) * group + row % group)};
}

void StageTiler::place_rows(const Expr& turn) {
  const Expr count = here(stage_.row_count());
  const Expr tile = turn.is(0) || first_rows_see_most(stage_) || overwrites_side_sums()
                        ? turn
                        : ceil_div(count, tiling_.rows) - 1 - turn;
  const Tiled rows = tiling_.has_patches
                         ? patch_at(turn)
                         : tile_from("row", simplify(tile * tiling_.rows), count, tiling_.rows, Rank::Row);
  kernel_.row = rows.axis;
  // An axis of one position would take lanes from the others.
  packed_row_ = stage_.strategy.merges_single_rows && tiling_.rows == 1 ? simplify(rows.position - rows.axis)
                                                                        : rows.position;
  Expr rest = packed_row_;
  for (size_t n = stage_.rows.size(); n-- > 0;) {
    const Expr& axis = stage_.rows[n];
    place(axis, n == 0 ? rest : rest % axis.extent());
    if (n > 0) rest = rest / axis.extent();
  }
}

}  // namespace attnc
