#include <algorithm>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/scalar.h"

namespace attnc {
namespace {

/// Whether a condition could be tested for a whole tile: it is made of positions and tables, and no chance.
bool is_testable(const Expr& condition) {
  return !any_node(condition, [](const Expr& e) { return e.type() == Type::Real || e.op() == Op::Hash; });
}

/// The conditions by which `value` chooses, or which it counts as 0 or 1, outside its reductions and indices.
Exprs testable_conditions(const Expr& value) {
  Exprs found;
  visit(value, [&](const Expr& e) {
    if (e.type() != Type::Bool || !is_testable(e)) return is_pointwise(e.op());
    if (!e.is_const()) found.push_back(e);
    return false;
  });
  return found;
}

/// Whether `e` is a positive number, or the root of a dimension.
bool is_positive(const Expr& e) {
  if (e.op() == Op::Sqrt) return e[0].op() == Op::ToReal ? e[0][0].op() == Op::Symbol : is_positive(e[0]);
  const Expr value = simplify(e);
  return value.is_const() && value.number() > 0 && value.number() < kInfinity;
}

bool is_infinite(const Expr& e) { return e.is(kInfinity) || e.is(-kInfinity); }

/// Settles what the constant operands of `e` decide, where its other operands are finite.
Expr fold(const Expr& e) {
  const Exprs& operands = e.operands();
  if (std::ranges::all_of(operands, &Expr::is_const)) return simplify(e);
  const Op op = e.op();
  if (op == Op::Select) return e[0].is(true) || e[1].same(e[2]) ? e[1] : e[0].is(false) ? e[2] : e;
  if (op == Op::Sub && is_infinite(e[1])) return -e[1].number();
  for (size_t n = 0; n < operands.size(); ++n) {
    const bool adds = op == Op::Add || op == Op::Sub;
    const bool scales = op == Op::Mul || (op == Op::Div && n == 0);
    if (scales && e[n].is(0)) return e[n];
    if (is_infinite(e[n]) && (adds || (scales && is_positive(e[1 - n])))) return e[n];
    if ((op == Op::Min && e[n].is(-kInfinity)) || (op == Op::And && e[n].is(false)) ||
        (op == Op::Or && e[n].is(true)))
      return e[n];
  }
  return e;
}

/// `value`, given that `condition` is `truth`. Reductions and indices stay as they are, since others share
/// them.
Expr assuming(const Expr& value, const Expr& condition, bool truth, const Rule& after = {}) {
  const Rule settle = [&](const Expr& e) -> Expr {
    if (e.same(condition)) return truth;
    return is_pointwise(e.op()) ? Expr() : e;
  };
  return rewrite(value, settle, after);
}

/// A value, and the condition under which it counts.
struct Masked {
  Expr value;
  Expr where = true;
};

/// Tries each of `conditions` both ways, and takes out those that make `value` the constant `hidden`.
Masked unmasked(const Expr& value, const Exprs& conditions, double hidden) {
  Masked found{value};
  for (const Expr& condition : conditions) {
    for (const bool truth : {true, false}) {
      if (!assuming(found.value, condition, !truth, fold).is(hidden)) continue;
      found = {assuming(found.value, condition, truth), found.where && (truth ? condition : !condition)};
      break;
    }
  }
  return found;
}

}  // namespace

Algorithm find_masks(Algorithm algorithm) {
  const Rule move_mask = [&](const Expr& e) -> Expr {
    const bool is_long_sum = e.op() == Op::Sum && !is_short(e[0], algorithm);
    if (!is_long_sum && e.op() != Op::Softmax && e.op() != Op::SoftmaxWeight) return {};
    Exprs conditions = testable_conditions(e[1]);
    // In a sum, only a condition that pairs its axis with another long one can hide tiles.
    std::erase_if(conditions, [&](const Expr& one) {
      return is_long_sum && !(one.depends_on(e[0]) && long_axes(one.free_axes(), algorithm).size() > 1);
    });
    const auto [value, where] = unmasked(e[1], conditions, is_long_sum ? 0 : -kInfinity);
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
