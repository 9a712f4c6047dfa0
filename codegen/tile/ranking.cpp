#include "attnc/codegen/tile/ranking.h"

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc {

Ranking::Ranking(TileBuilder& builder, const Expr& node)
    : builder_(builder),
      rank_(node[3]),
      count_(rank_.is_const() ? 1 : rank_.extent()),
      rows_(subtract(node.free_axes(), {rank_})),
      values_(builder.map("top_value", -kInfinity, node.free_axes())),
      // An empty entry has a negative position of its own, so that a position always names one entry.
      positions_(builder.map("top_position", -1.0 - to_real(rank_), node.free_axes())),
      worst_(builder.map("worst", -kInfinity, rows_)) {}

Expr Ranking::fold(const std::string& hint, Op op, const Expr& value, const Exprs& kept) {
  Exprs over = subtract(value.free_axes(), kept);
  if (over.empty()) return builder_.map(hint, value, kept);
  Expr result = value;
  for (; !over.empty(); over.pop_back()) {
    Expr fewer = builder_.tile(hint, subtract(result.free_axes(), {over.back()}));
    builder_.reduce(fewer, op, over.back(), result);
    result = fewer;
  }
  return result;
}

/// With one term at a time, each dot inside is a plain product of matrices.
Expr Ranking::sum_in_turn(const Expr& sum) {
  const bool adds = sum.op() == Op::Sum;
  const Expr nothing = adds ? 0.0 : -kInfinity;
  Expr total = builder_.map("total", nothing, sum.free_axes());
  const Expr index = natural(builder_.kernel().names.fresh(sum[0].name()));
  builder_.nest(Loop{index, 0, sum[0].extent(), 1}, [&] {
    const Expr term = simplify(substitute(select(sum[2], sum[1], nothing), {{sum[0], index}}));
    builder_.assign(total, adds ? total + term : max(total, term));
  });
  return total;
}

Expr Ranking::candidates(const Expr& value, const Expr& where, const Expr& over) {
  const auto is_loop = [](const Expr& e) { return is_reduction(e.op()); };
  const Expr flat = rewrite(value, [&](const Expr& e) {
    return !is_loop(e) ? Expr() : any_node(e[1], is_loop) ? sum_in_turn(e) : e;
  });
  // The comparison also hides NaN.
  return builder_.map("candidate", select(where && flat > -kInfinity, flat, -kInfinity),
                      over.defined() ? unite(rows_, {over}) : rows_);
}

Ranking::Best Ranking::remove_best(const Expr& candidates, const Expr& position) {
  const Expr best = fold("best", Op::MaxOver, candidates, rows_);
  const Expr negated =
      fold("earliest", Op::MaxOver, select(candidates == best, -position, -kInfinity), rows_);
  builder_.assign(candidates, select(-position == negated, -kInfinity, candidates));
  return {best, -negated};
}

void Ranking::take_in(const Expr& candidates, const Expr& position) {
  const Expr better = fold("better", Op::Sum, to_real(candidates > worst_), rows_);
  const Expr rounds =
      builder_.let("rounds", min(to_int(fold("most_better", Op::MaxOver, better, {})), count_));
  builder_.nest(Loop{natural(builder_.kernel().names.fresh("turn")), 0, rounds, 1}, [&] {
    const Best best = remove_best(candidates, position);
    const Expr latest = fold("latest", Op::MaxOver, select(values_ == worst_, positions_, -kInfinity), rows_);
    const Expr is_replaced = best.value > worst_ && positions_ == latest;
    builder_.assign(values_, select(is_replaced, best.value, values_));
    builder_.assign(positions_, select(is_replaced, best.position, positions_));
    builder_.assign(worst_, -fold("negated_worst", Op::MaxOver, -values_, rows_));
  });
}

Expr Ranking::finish() {
  Expr sorted = builder_.map("sorted", -1.0, values_.operands());
  const Expr turn = natural(builder_.kernel().names.fresh("turn"));
  builder_.nest(Loop{turn, 0, count_, 1}, [&] {
    const Best best = remove_best(values_, positions_);
    builder_.assign(sorted, select(rank_ == turn && best.value > -kInfinity, best.position, sorted));
  });
  return sorted;
}

}  // namespace attnc
