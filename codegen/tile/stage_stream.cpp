#include <numeric>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/tile/stage_tiler.h"
#include "attnc/dsl/ops.h"

namespace attnc {

void StageTiler::narrow(Reach& reach, const Expr& axis, const Expr& split, int64_t step) {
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

Expr StageTiler::in_step(const Expr& e, const ExprMap<Expr>& at, const Expr& axis, const Expr& position) {
  const auto placed = [&](const Expr& part) { return simplify(substitute(part, {{axis, position}})); };
  const auto from_stage = [&](const Expr& part) { return placed(substitute(here(part), at)); };
  for (const auto& [read, between] : tiling_.brackets)
    tests_.bracket(from_stage(read), {from_stage(between.low), from_stage(between.high)});
  return placed(e);
}

void StageTiler::skip_far_steps(Reach& reach, const ExprMap<Expr>& at, const Expr& axis, int64_t step) {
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

void StageTiler::stream(Accumulators& state, size_t level, ExprMap<Expr> at, const Expr& split) {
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

void StageTiler::stream_patches(Accumulators& state, ExprMap<Expr> at, const Expr& axis, const Patches& keys,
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

void StageTiler::take_step(Accumulators& state, const ExprMap<Expr>& at, const Tiled& keys,
                           const Expr& unmasked) {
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
      const Expr value = index.op() == Op::Div ? tests_.only_value(simplify(substitute(index, at))) : Expr();
      if (value.defined()) settled[index] = value;
    }
  }
  state.step(settled, keys.axis, unmasked);
}

void StageTiler::stream_in_turn(Accumulators& state) {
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
      "turn_limit", (steps - builder_.let("begin", select(takes_all, 0, reach.begin), true) / step) * others);

  const Expr number = natural(kernel_.names.fresh("turn"));
  Expr step_axis;
  builder_.nest(Loop{number, first, limit, 1}, [&] {
    const Tiled tiled = tile_from(axis.name(), (steps - 1 - number / others) * step, end, step, Rank::Stream);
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

Turn StageTiler::declare_turns() {
  const Algorithm& algorithm = program_.algorithm;
  Expr words = 2 * ceil_div(max(longest(Axis("row", stage_.row_count()), algorithm), 1), tiling_.rows);
  Expr first = 0;
  for (const Expr& axis : stage_.tasks) {
    first = first + positions_.at(axis) * words;
    words = words * longest(axis, algorithm);
  }
  return {symbol(declare_counters("_turns", simplify(words))), simplify(first), kernel_.row_tile};
}

}  // namespace attnc
