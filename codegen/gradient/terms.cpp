#include "attnc/codegen/gradient/terms.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::gradient {
namespace {

/// Removes and gives the entries that satisfy `wanted`.
Exprs take(Exprs& list, const std::function<bool(const Expr&)>& wanted) {
  Exprs taken;
  std::ranges::copy_if(list, std::back_inserter(taken), wanted);
  std::erase_if(list, wanted);
  return taken;
}

Exprs take_users(Exprs& list, const Exprs& axes) {
  return take(list, [&](const Expr& e) { return !intersect(e.free_axes(), axes).empty(); });
}

Expr nested_sums(const Exprs& axes, const Exprs& factors, const Exprs& conditions) {
  Expr total = product_of(factors, Type::Real);
  Expr where = all_of(conditions);
  for (const Expr& axis : axes | std::views::reverse)
    total = Expr::make(Op::Sum, Type::Real, {axis, total, std::exchange(where, true)});
  return total;
}

Exprs conditions_of(const Expr& mask) { return subtract(unite({}, flatten(mask, Op::And)), {true}); }

}  // namespace

Expr Term::masked() const { return simplify(select(mask, value, 0.0)); }

bool has_reduction(const Expr& e) {
  return any_node(e, [](const Expr& part) { return is_reduction(part.op()); });
}

bool is_inner(const Expr& axis, const Term& term, const Algorithm& algorithm) {
  const auto is_dear = [&](const Expr& e) { return e.depends_on(axis) && has_reduction(e); };
  const auto is_shaped = [&](const Expr& other) { return other.extent().depends_on(axis); };
  return is_short(axis, algorithm) && std::ranges::none_of(flatten(term.value, Op::Mul), is_dear) &&
         std::ranges::none_of(term.axes, is_shaped) && !term.mask.depends_on(axis);
}

Term sum_to(const Term& term, const Exprs& kept, const Algorithm& algorithm) {
  Exprs factors = flatten(simplify(term.value), Op::Mul);
  Exprs conditions = conditions_of(term.mask);
  Exprs outer = subtract(term.axes, kept);
  const Exprs inner = take(outer, [&](const Expr& axis) { return is_inner(axis, term, algorithm); });
  if (!inner.empty()) {
    const Exprs inside = take_users(factors, inner);
    factors.push_back(nested_sums(inner, inside, {}));
  }
  if (outer.empty()) return {kept, product_of(factors, Type::Real), all_of(conditions)};

  const Exprs shorts = take(outer, [&](const Expr& axis) { return is_short(axis, algorithm); });
  outer = unite(shorts, outer);
  const Exprs scales =
      take(factors, [](const Expr& e) { return e.free_axes().empty() && !has_reduction(e); });
  return {kept, simplify(nested_sums(outer, factors, conditions) * product_of(scales, Type::Real))};
}

Term add_terms(const std::vector<Term>& terms) {
  Exprs common = conditions_of(terms[0].mask);
  for (const Term& term : terms) common = intersect(common, conditions_of(term.mask));
  Expr total = 0.0;
  for (const Term& term : terms) {
    const Expr part = Term{{}, term.value, all_of(subtract(conditions_of(term.mask), common))}.masked();
    total = total.is(0) ? part : total + part;
  }
  return {terms[0].axes, total, all_of(common)};
}

}  // namespace attnc::gradient
