#include "attnc/codegen/tile/stage_tiler.h"

#include <algorithm>
#include <numeric>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/tile/tile_scan.h"
#include "attnc/dsl/ops.h"

namespace attnc {

StageTiler::StageTiler(const Stage& stage, const Tiling& tiling, Program& program)
    : stage_(stage),
      tiling_(tiling),
      program_(program),
      kernel_{.stage = tiling.stage,
              .strategy = stage.strategy,
              .real = program.algorithm.real_type(),
              .lanes = tiling.lanes,
              .row_multiple = std::gcd(tiling.has_patches ? stage.rows_per_position() : stage.row_multiple(),
                                       tiling.rows),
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

TileKernel StageTiler::whole() && {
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

TileKernel StageTiler::partial(std::vector<std::string>& partials) && {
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
      program_.buffers.push_back({name, Buffer::Role::Workspace, program_.algorithm.real_type(), slot.shape});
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

TileKernel StageTiler::merge(const std::vector<std::string>& partials) && {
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

TileWalk StageTiler::walk() && {
  walk_ = {.rows = here(stage_.row_count()),
           .row = packed_row_,
           .tile_rows = tiling_.rows,
           .tile_keys = tiling_.step};
  Accumulators state = start();
  stream(state, 0, {}, {});
  walk_->kernel = std::move(kernel_);
  return std::move(*walk_);
}

bool StageTiler::overwrites_side_sums() const {
  return !stage_.side_sums.empty() && stage_.side_sums[0].first_overwrites;
}

Accumulators StageTiler::start() {
  Exprs reductions;
  for (const Expr& reduction : stage_.reductions()) add_unique(reductions, here(reduction));
  std::vector<SideSum> side_sums;
  for (const auto& [target, value, where, first_overwrites] : stage_.side_sums)
    side_sums.push_back({here(target), here(value), here(where), first_overwrites});
  return {builder_, reductions, side_sums};
}

std::string StageTiler::declare_counters(const std::string& suffix, const Expr& count) {
  const std::string name = program_.names.fresh(kernel_.names.fresh(tiling_.name + suffix));
  program_.buffers.push_back({.name = name,
                              .role = Buffer::Role::Workspace,
                              .dtype = DType::I32,
                              .shape = {count},
                              .starts_zeroed = true});
  return name;
}

StageTiler::Slot StageTiler::slot_of(const Expr& tile, const Expr& split) const {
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

void StageTiler::store(const ExprMap<Expr>& finished) {
  for (const Store& store : stage_.stores) {
    // What all the tiles of columns compute alike, the first one stores.
    const Expr& column = stage_.tiled_column;
    const Expr position = column.defined() && !store.target.depends_on(column) ? here(column) : Expr(0);
    const Exprs within = position.free_axes();
    builder_.when(within.empty() ? Expr(true) : position - within[0] == 0,
                  [&] { builder_.assign(here(store.target), substitute(here(store.value), finished)); });
  }
}

TileKernel StageTiler::finish(std::string_view suffix) {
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

}  // namespace attnc
