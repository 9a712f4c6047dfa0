#include "attnc/runtime/tile_map.h"

#include <algorithm>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/codegen/tile/lower.h"
#include "attnc/codegen/tile/tile_stage.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/reference.h"

namespace attnc {
namespace {

constexpr int64_t kMostMappedTiles = 1 << 16;

/// Runs the scalar statements of a walk's first task, and notes each step that it takes.
class TileMapper {
 public:
  TileMapper(const TileWalk& walk, Reference& reference) : walk_(walk), reference_(reference) {
    for (const GridAxis& axis : walk.kernel.grid) scalars_[axis.index] = 0;
  }

  int64_t integer(const Expr& e) { return static_cast<int64_t>(std::clamp(value(e), -0x1p53, 0x1p53)); }

  int64_t row_tiles() {
    const auto is_it = [&](const GridAxis& axis) { return axis.index.same(walk_.kernel.row_tile); };
    const auto found = std::ranges::find_if(walk_.kernel.grid, is_it);
    return found != walk_.kernel.grid.end() ? integer(found->extent) : 1;
  }

  std::vector<TileMap::Tile> tiles() && {
    for (int64_t n = 0, count = row_tiles(); n < count; ++n) {
      if (!walk_.kernel.row_tile.is_const()) scalars_[walk_.kernel.row_tile] = n;
      run(walk_.kernel.body);
    }
    std::ranges::sort(tiles_, {}, [](const TileMap::Tile& tile) { return std::pair(tile.top, tile.left); });
    return std::move(tiles_);
  }

 private:
  double value(const Expr& root) {
    return reference_.value(rewrite(substitute(root, scalars_), {}, [&](const Expr& e) -> Expr {
      if (is_intrinsic(e, Intrinsic::Quotient)) return e[0] / e[1];
      return is_intrinsic(e, Intrinsic::FindStep) ? Expr(find_step(e)) : Expr();
    }));
  }

  int64_t find_step(const Expr& search) {
    const int64_t limit = integer(search[2]);
    const int64_t stride = integer(search[3]);
    int64_t step = integer(search[1]);
    while ((stride > 0 ? step < limit : step >= limit) &&
           value(substitute(search[4], {{search[0], step}})) == 0)
      step += stride;
    return step;
  }

  void run(const Block& block) {
    for (const Statement& statement : block) {
      if (const auto* loop = statement.as<Loop>()) {
        run(*loop);
      } else if (const auto* branch = statement.as<If>()) {
        if (value(branch->condition) != 0) run(branch->body);
      } else if (statement.assign()->target.free_axes().empty()) {
        set(statement);
      }
    }
  }

  void run(const Loop& loop) {
    // Of the outer streamed axes, the first position stands for all.
    const bool is_outer = !loop.axis.defined() && writes_of(loop).contains(walk_.is_whole.name());
    const int64_t begin = integer(loop.begin);
    const int64_t end = std::min(integer(loop.end), is_outer ? begin + 1 : INT64_MAX);
    for (int64_t index = begin; index < end; index += loop.step) {
      scalars_[loop.index] = index;
      run(loop.body);
    }
  }

  void set(const Statement& statement) {
    const Expr& target = statement.assign()->target;
    Expr result = statement.assign()->value;
    if (const auto* pass = statement.as<Reduce>()) {
      for (const Expr& axis : pass->over) result = Expr::make(Op::MaxOver, Type::Real, {axis, result, true});
      if (pass->initial.defined()) result = max(result, pass->initial);
    }
    scalars_[target] = target.type() == Type::Int ? Expr(integer(result)) : Expr(value(result));
    if (!target.same(walk_.is_whole)) return;
    for (const auto& [top, bottom] : runs_of(walk_.row, walk_.kernel.row)) {
      for (const auto& [left, right] : runs_of(walk_.key, walk_.key_axis))
        tiles_.push_back({top, bottom, left, right, scalars_[target].is(1)});
    }
  }

  /// The runs of neighbours among a tile's positions. There are several only in a patch or a box of an image.
  std::vector<std::pair<int64_t, int64_t>> runs_of(const Expr& position, const Expr& axis) {
    const int64_t count = integer(axis.extent());
    const auto at = [&](int64_t n) { return integer(substitute(position, {{axis, n}})); };
    if (slope(position, axis) == 1) return {{at(0), at(0) + count}};
    std::vector<std::pair<int64_t, int64_t>> runs;
    for (int64_t n = 0; n < count; ++n) {
      const int64_t next = at(n);
      if (runs.empty() || runs.back().second != next) runs.emplace_back(next, next);
      ++runs.back().second;
    }
    return runs;
  }

  const TileWalk& walk_;
  Reference& reference_;
  ExprMap<Expr> scalars_;
  std::vector<TileMap::Tile> tiles_;
};

}  // namespace

TileMap map_tiles(const Plan& plan, const Problem& problem, const Tensors& inputs) {
  const Stage& stage = plan.pipeline.stages[plan.main];
  if (stage.stream.empty() || !stage.tiles_stream)
    refuse("{} streams no tiles of scores, so it has no mask to show", problem.algorithm.name);
  Reference reference(plan.pipeline.algorithm, problem.symbols, inputs);
  ExprMap<Expr> first;
  for (const Expr& axis : stage.stream.back().extent().free_axes()) first[axis] = 0;
  TileMap map{.row_axes = to_string(stage.rows),
              .key_axis = stage.stream.back().name(),
              .keys = static_cast<int64_t>(reference.value(substitute(stage.stream.back().extent(), first)))};
  for (const TileWalk& walk : walk_tiles(plan, tile_stages(plan))) {
    TileMapper mapper(walk, reference);
    if (mapper.row_tiles() == 0) continue;
    map.rows = mapper.integer(walk.rows);
    map.tile_rows = walk.tile_rows;
    map.tile_keys = walk.tile_keys;
    if ((map.rows / map.tile_rows + 1) * (map.keys / map.tile_keys + 1) > kMostMappedTiles)
      refuse("{} rows and {} keys make more than {} tiles, which is too many to show", map.rows, map.keys,
             kMostMappedTiles);
    if (walk.is_whole.defined()) map.tiles = std::move(mapper).tiles();
  }
  return map;
}

}  // namespace attnc
