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

/// Whether `e` is a positive number, or the root of a dimension.
bool is_positive(const Expr& e) {
  if (e.op() == Op::Sqrt) return e[0].op() == Op::ToReal ? e[0][0].op() == Op::Symbol : is_positive(e[0]);
  const Expr value = simplify(e);
  return value.is_const() && value.number() > 0 && value.number() < kInfinity;
}

Masked without_zeros(const Expr& e);

/// Finds where `score` is the infinity `hidden`.
Masked unmasked_score(const Expr& score, double hidden = -kInfinity) {
  const auto joined = [&](const Masked& left, const Masked& right) {
    return Masked{score.with({left.value, right.value}), simplify(left.where && right.where)};
  };
  const Op op = score.op();
  if (op == Op::Add || op == Op::Sub)
    return joined(unmasked_score(score[0], hidden),
                  unmasked_score(score[1], op == Op::Add ? hidden : -hidden));
  if ((op == Op::Mul || op == Op::Div) && is_positive(score[1]))
    return joined(unmasked_score(score[0], hidden), {score[1]});
  if (op == Op::Mul && is_positive(score[0])) return joined({score[0]}, unmasked_score(score[1], hidden));
  if (op == Op::Neg || (op == Op::Log && hidden < 0)) {
    const Masked inner = op == Op::Neg ? unmasked_score(score[0], -hidden) : without_zeros(score[0]);
    return {score.with({inner.value}), inner.where};
  }
  Masked outer = without_choice(score, hidden);
  if (outer.where.is(true)) return outer;
  const Masked inner = unmasked_score(outer.value, hidden);
  return {inner.value, outer.where && inner.where};
}

/// Finds where one factor is zero.
Masked without_zeros(const Expr& e) {
  const auto is_indicator = [](const Expr& x) {
    return (x.op() == Op::ToReal || x.op() == Op::ToInt) && x[0].type() == Type::Bool && is_testable(x[0]);
  };
  if (is_indicator(e)) return {Expr::constant(e.type(), 1), e[0]};
  if (e.op() == Op::Sub && e[0].is(1) && is_indicator(e[1]))
    return {Expr::constant(e.type(), 1), simplify(!e[1][0])};
  if (e.op() != Op::ToReal && e.op() != Op::Exp) return without_choice(e, 0);
  const Masked inner = e.op() == Op::Exp ? unmasked_score(e[0]) : without_zeros(e[0]);
  return {e.with({inner.value}), inner.where};
}

/// Only a condition that pairs the sum's axis with another long one can hide tiles.
Masked unmasked_term(const Expr& term, const Expr& axis, const Algorithm& algorithm) {
  if (term.op() == Op::Neg) {
    const Masked inner = unmasked_term(term[0], axis, algorithm);
    return {term.with({inner.value}), inner.where};
  }
  if (term.op() == Op::Mul || term.op() == Op::Div) {
    const Masked left = unmasked_term(term[0], axis, algorithm);
    const Masked right = term.op() == Op::Mul ? unmasked_term(term[1], axis, algorithm) : Masked{term[1]};
    return {term.with({left.value, right.value}), simplify(left.where && right.where)};
  }
  const Masked found = without_zeros(term);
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
