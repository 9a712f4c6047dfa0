#include "attnc/runtime/check/tile_map.h"

#include <algorithm>

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/visibility.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/reference.h"

namespace attnc {
namespace {

constexpr int64_t kMostMappedTiles = 1 << 16;

class TileMapper {
 public:
  TileMapper(const Plan& plan, const Problem& problem, const Tensors& inputs)
      : stage_(plan.pipeline.stages[plan.main]),
        reference_(plan.pipeline.algorithm, problem.symbols, inputs) {
    if (stage_.stream.empty() || !stage_.tiles_stream)
      refuse("{} streams no tiles of scores, so it has no mask to show", problem.algorithm.name);
    for (const Expr& axis : subtract(unite(stage_.tasks, stage_.stream), {stage_.stream.back()}))
      first_[axis] = 0;
    Exprs terms = flatten(Reduction::of(stage_.reductions()[0]).where, Op::And);
    for (const Expr& reduction : stage_.reductions())
      terms = intersect(terms, flatten(Reduction::of(reduction).where, Op::And));
    mask_ = simplify(substitute(all_of(terms), first_));
    key_ = simplify(substitute(stage_.stream.back(), first_));
  }

  TileMap map() {
    TileMap map{.row_axes = to_string(stage_.rows),
                .key_axis = key_.name(),
                .rows = integer(substitute(stage_.row_count(), first_)),
                .keys = integer(key_.extent()),
                .tile_rows = stage_.schedule.tile_rows.value_or(1),
                .tile_keys = stage_.schedule.tile_stream.value_or(1)};
    if (stage_.schedule.lanes == Lanes::Mixed && map.rows <= std::max(kFewRows, stage_.row_multiple()))
      map.tile_keys = stage_.schedule.few_stream.value_or(1);
    if ((map.rows / map.tile_rows + 1) * (map.keys / map.tile_keys + 1) > kMostMappedTiles)
      refuse("{} rows and {} keys make more than {} tiles, which is too many to show", map.rows, map.keys,
             kMostMappedTiles);
    for (int64_t top = 0; top < map.rows; top += map.tile_rows)
      add_rows(map, top, std::min(top + map.tile_rows, map.rows));
    return map;
  }

 private:
  int64_t integer(const Expr& e) {
    return static_cast<int64_t>(std::clamp(reference_.value(e), -0x1p53, 0x1p53));
  }

  /// The value of a test, after the passes over loaded values that it needs.
  int64_t run(const Expr& test, const Block& passes) {
    ExprMap<Expr> found;
    for (const Statement& statement : passes) {
      const Reduce& pass = *statement.as<Reduce>();
      Expr largest = pass.value;
      for (const Expr& axis : pass.over) largest = Expr::make(Op::MaxOver, Type::Real, {axis, largest, true});
      found[pass.target] = Expr::constant(pass.target.type(), reference_.value(largest));
    }
    return integer(substitute(test, found));
  }

  void add_rows(TileMap& map, int64_t top, int64_t bottom) {
    ExprMap<Expr> placed;
    Expr rest = top + tile_axis("row", bottom - top, map.tile_rows);
    for (size_t n = stage_.rows.size(); n-- > 0;) {
      const Expr axis = simplify(substitute(stage_.rows[n], first_));
      placed[axis] = n == 0 ? rest : rest % axis.extent();
      rest = rest / axis.extent();
    }
    const Expr mask = simplify(substitute(mask_, placed));
    const Expr key = simplify(substitute(key_, placed));
    TileKernel kernel;
    Block limits;
    const Reach reach = find_reach(mask, key, kernel, limits);
    const int64_t end = run(reach.end, limits);
    for (int64_t left = run(reach.begin, limits); left < end; left += map.tile_keys) {
      const int64_t right = std::min(left + map.tile_keys, end);
      const ExprMap<Expr> step = {{key, left + tile_axis("key", right - left, map.tile_keys)}};
      Block passes;
      const Coverage coverage = find_coverage(simplify(substitute(mask, step)),
                                              simplify(substitute(reach.rest, step)), kernel, passes);
      if (run(coverage.some, passes) != 0)
        map.tiles.push_back({top, bottom, left, right, run(coverage.all, passes) != 0});
    }
  }

  const Stage& stage_;
  Reference reference_;
  /// Puts the task, and any outer streamed axes, at their first positions.
  ExprMap<Expr> first_;
  Expr mask_;
  Expr key_;
};

}  // namespace

TileMap map_tiles(const Plan& plan, const Problem& problem, const Tensors& inputs) {
  return TileMapper(plan, problem, inputs).map();
}

}  // namespace attnc
