#include "attnc/codegen/analysis/linear.h"

#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

void accumulate(Linear& sum, const Expr& e, int64_t factor) {
  const auto scaled = [&](const Expr& constant) {
    return Expr::constant(Type::Int, constant.number() * static_cast<double>(factor)).integer();
  };
  if (e.is_const()) {
    sum.constant += scaled(e);
  } else if (e.op() == Op::Add || e.op() == Op::Sub) {
    accumulate(sum, e[0], factor);
    accumulate(sum, e[1], e.op() == Op::Add ? factor : -factor);
  } else if (e.op() == Op::Neg) {
    accumulate(sum, e[0], -factor);
  } else if (e.op() == Op::Mul && (e[0].is_const() || e[1].is_const())) {
    const size_t constant = e[0].is_const() ? 0 : 1;
    accumulate(sum, e[1 - constant], scaled(e[constant]));
  } else {
    const auto same =
        std::ranges::find_if(sum.terms, [&](const Linear::Term& term) { return term.atom.same(e); });
    if (same == sum.terms.end()) return sum.terms.push_back({e, factor});
    same->factor += factor;
  }
}

}  // namespace

Linear Linear::of(const Expr& e) {
  Linear sum;
  accumulate(sum, e, 1);
  std::erase_if(sum.terms, [](const Term& term) { return term.factor == 0; });
  return sum;
}

Expr Linear::to_expr() const {
  const auto magnitude = [](const Term& term) {
    return std::abs(term.factor) == 1 ? term.atom : term.atom * std::abs(term.factor);
  };
  Expr sum;
  for (const Term& term : terms) {
    if (term.factor > 0) sum = sum.defined() ? sum + magnitude(term) : magnitude(term);
  }
  const bool constant_leads = !sum.defined() && (constant != 0 || terms.empty());
  if (constant_leads) sum = constant;
  for (const Term& term : terms) {
    if (term.factor < 0) sum = sum.defined() ? sum - magnitude(term) : -magnitude(term);
  }
  if (constant_leads || constant == 0) return sum;
  return constant > 0 ? sum + constant : sum - -constant;
}

Linear Linear::take(const std::function<bool(const Term&)>& wanted) {
  Linear taken;
  std::ranges::copy_if(terms, std::back_inserter(taken.terms), wanted);
  std::erase_if(terms, wanted);
  return taken;
}

std::optional<int64_t> slope(const Expr& e, const Expr& axis) {
  int64_t factor = 0;
  for (const Linear::Term& term : Linear::of(e).terms) {
    if (term.atom.same(axis)) {
      factor = term.factor;
    } else if (term.atom.depends_on(axis)) {
      return std::nullopt;
    }
  }
  return factor;
}

Expr step_along(const Expr& e, const Expr& axis) {
  Expr step = 0;
  for (const auto& [atom, factor] : Linear::of(e).terms) {
    if (!atom.depends_on(axis)) continue;
    const bool is_scaled = atom.op() == Op::Mul && !atom[1].depends_on(axis);
    const Expr own = atom.same(axis) ? 1 : is_scaled ? step_along(atom[0], axis) : Expr();
    if (!own.defined()) return {};
    step = step + (is_scaled ? own * atom[1] : own) * factor;
  }
  return simplify(step);
}

}  // namespace attnc
