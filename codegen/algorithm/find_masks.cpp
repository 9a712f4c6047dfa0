#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// A value, and the condition under which it counts.
struct Masked {
  Expr value;
  Expr where = true;
};

/// Whether a condition could be tested for a whole tile: it is made of positions and tables, and no chance.
bool is_testable(const Expr& condition) {
  return !any_node(condition, [](const Expr& e) { return e.type() == Type::Real || e.op() == Op::Hash; });
}

/// Takes apart a choice between some value and `hidden`.
Masked without_choice(const Expr& e, double hidden) {
  if (e.op() != Op::Select || !is_testable(e[0])) return {e};
  const bool is_last = simplify(e[2]).is(hidden);
  if (!is_last && !simplify(e[1]).is(hidden)) return {e};
  const Masked inner = without_choice(e[is_last ? 1 : 2], hidden);
  return {inner.value, (is_last ? e[0] : simplify(!e[0])) && inner.where};
}

Masked unmasked_score(const Expr& score) {
  if (score.op() == Op::Add || score.op() == Op::Sub) {
    const Masked left = unmasked_score(score[0]);
    const Masked right = score.op() == Op::Add ? unmasked_score(score[1]) : Masked{score[1]};
    return {score.with({left.value, right.value}), simplify(left.where && right.where)};
  }
  const Masked outer = without_choice(score, -kInfinity);
  if (outer.where.is(true)) return outer;
  const Masked inner = unmasked_score(outer.value);
  return {inner.value, outer.where && inner.where};
}

/// Only a condition that pairs the sum's axis with another long one can hide tiles.
Masked unmasked_term(const Expr& term, const Expr& axis, const Algorithm& algorithm) {
  if (term.op() == Op::Mul || term.op() == Op::Div) {
    const Masked left = unmasked_term(term[0], axis, algorithm);
    const Masked right = term.op() == Op::Mul ? unmasked_term(term[1], axis, algorithm) : Masked{term[1]};
    return {term.with({left.value, right.value}), simplify(left.where && right.where)};
  }
  const bool is_indicator = term.op() == Op::ToReal && term[0].type() == Type::Bool && is_testable(term[0]);
  const Masked found = is_indicator ? Masked{1.0, term[0]} : without_choice(term, 0);
  const bool pairs = found.where.depends_on(axis) && long_axes(found.where.free_axes(), algorithm).size() > 1;
  return pairs ? found : Masked{term};
}

}  // namespace

Algorithm find_masks(Algorithm algorithm) {
  const Rule move_mask = [&](const Expr& e) -> Expr {
    const bool is_long_sum = e.op() == Op::Sum && !is_short(e[0], algorithm);
    if (!is_long_sum && e.op() != Op::Softmax && e.op() != Op::SoftmaxWeight) return {};
    const auto [value, where] = is_long_sum ? unmasked_term(e[1], e[0], algorithm) : unmasked_score(e[1]);
    if (where.is(true)) return {};
    Exprs operands = e.operands();
    operands[1] = simplify(value);
    operands[2] = simplify(e[2] && where);
    return e.with(operands);
  };
  for (FuncDecl& func : algorithm.funcs) {
    if (func.placement != Placement::Scan) func.value = rewrite(func.value, {}, move_mask);
  }
  return algorithm;
}

}  // namespace attnc
