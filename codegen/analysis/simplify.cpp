#include "attnc/codegen/analysis/simplify.h"

#include <algorithm>
#include <cmath>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/ranges.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/scalar.h"

namespace attnc {
namespace {

/// Takes the multiples of a constant divisor out of `/` and `%`: (4g + r) / 4 is g when r is in [0, 4).
Expr simplify_division(const Expr& e, Ranges& ranges) {
  if (e[0].is(0) || e[1].is(0)) return 0;
  if (!e[1].is_const() || e[1].number() < 0) return {};
  const int64_t divisor = e[1].integer();
  Linear rest = Linear::of(e[0]);
  Linear whole = rest.take([&](const Linear::Term& term) { return term.factor % divisor == 0; });
  for (Linear::Term& term : whole.terms) term.factor /= divisor;
  const Range range = ranges.of(rest.to_expr());
  const double quotient = std::floor(range.low / e[1].number());
  Expr result = e.with({rest.to_expr(), e[1]});
  if (quotient == std::floor(range.high / e[1].number())) {
    const Expr known = static_cast<int64_t>(quotient);
    result = e.op() == Op::Div ? known : rest.to_expr() - known * divisor;
  }
  return Linear::of(e.op() == Op::Div ? whole.to_expr() + result : result).to_expr();
}

/// On positions, shifts and masks of low bits are the arithmetic that the other analyses know. On loaded
/// words they stay as they are, which is cheaper and cannot overflow.
Expr simplify_bits(const Expr& e) {
  constexpr int64_t kLongestShift = 30;
  if (e.op() == Op::BitAnd && e[0].is_const()) return simplify(e.with({e[1], e[0]}));
  const auto is_word = [](const Expr& part) {
    return part.op() == Op::Read || part.op() == Op::Load || part.op() == Op::Hash || part.op() == Op::BitXor;
  };
  if (!e[1].is_const() || e[1].integer() < 0 || any_node(e[0], is_word)) return {};
  const int64_t n = e[1].integer();
  if (e.op() == Op::BitAnd) return (n & (n + 1)) == 0 ? simplify(e[0] % (n + 1)) : Expr();
  if (n > kLongestShift) return {};
  return simplify(e.op() == Op::ShiftLeft ? e[0] * (int64_t{1} << n) : e[0] / (int64_t{1} << n));
}

/// Small constant powers are products and roots.
Expr simplify_power(const Expr& e) {
  const Expr& x = e[0];
  if (!e[1].is_const()) return {};
  if (e[1].is(0)) return 1.0;
  const double n = std::abs(e[1].number());
  const Expr power = n == 0.5 ? sqrt(x) : n == 1 ? x : n == 2 ? x * x : n == 3 ? x * x * x : Expr();
  return power.defined() && e[1].number() < 0 ? 1.0 / power : power;
}

Expr simplify_integer(const Expr& e, Ranges& ranges) {
  switch (e.op()) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Neg: return Linear::of(e).to_expr();
    case Op::Div:
    case Op::Mod: return simplify_division(e, ranges);
    case Op::BitAnd:
    case Op::ShiftLeft:
    case Op::ShiftRight: return simplify_bits(e);
    case Op::Abs: return ranges.of(e[0]).low >= 0 ? e[0] : Expr();
    case Op::Min:
    case Op::Max: {
      const Range gap = ranges.of_difference(e[0], e[1]);
      if (gap.high > 0 && gap.low < 0) return {};
      return (gap.high <= 0) == (e.op() == Op::Min) ? e[0] : e[1];
    }
    default: return {};
  }
}

Expr simplify_comparison(const Expr& e, Ranges& ranges) {
  const Range gap = ranges.of_difference(e[0], e[1]);
  if (e.op() == Op::Equal || e.op() == Op::NotEqual) {
    if (gap.low > 0 || gap.high < 0) return e.op() == Op::NotEqual;
    return gap.low == gap.high ? Expr(e.op() == Op::Equal) : Expr();
  }
  const double most = e.op() == Op::Less ? -1 : 0;
  if (gap.high <= most) return true;
  if (gap.low > most) return false;
  // A limit on a distance is two affine limits, and those become loop bounds.
  if (e[0].op() == Op::Abs) return simplify(e.with({e[0][0], e[1]}) && e.with({-e[0][0], e[1]}));
  return {};
}

Expr simplify_node(const Expr& e, Ranges& ranges) {
  if (!is_pointwise(e.op())) return {};
  if (std::ranges::all_of(e.operands(), &Expr::is_const)) return Expr::constant(e.type(), evaluate(e, {}));
  switch (e.op()) {
    case Op::Select: return e[0].is_const() ? e[e[0].is(1) ? 1 : 2] : e[1].same(e[2]) ? e[1] : Expr();
    case Op::Not: return e[0].op() == Op::Not ? e[0][0] : Expr();
    case Op::And:
    case Op::Or: {
      const double decisive = e.op() == Op::Or ? 1 : 0;
      if (e[0].is(decisive) || e[1].is(1 - decisive) || e[0].same(e[1])) return e[0];
      return e[0].is_const() || e[1].is_const() ? e[1] : Expr();
    }
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual: return e[0].type() == Type::Int ? simplify_comparison(e, ranges) : Expr();
    case Op::Log:
    case Op::Log1p: return as_softplus(e);
    case Op::Pow: return simplify_power(e);
    default: break;
  }
  if (e.type() == Type::Int) return simplify_integer(e, ranges);
  if ((e.op() == Op::Mul || e.op() == Op::Div) && e[1].is(1)) return e[0];
  if ((e.op() == Op::Add || e.op() == Op::Sub) && e[1].is(0)) return e[0];
  return e.op() == Op::Mul && e[0].is(1) ? e[1] : Expr();
}

}  // namespace

Expr natural(std::string name) { return Expr::make(Op::Symbol, Type::Int, {}, std::move(name), 1); }

Range range_of(const Expr& e) { return Ranges().of(e); }

Expr simplify(const Expr& e) {
  Ranges ranges;
  return rewrite(e, {}, [&](const Expr& node) { return simplify_node(node, ranges); });
}

Expr product_of(const Exprs& factors, Type type) {
  Expr product = factors.empty() ? Expr::constant(type, 1) : factors[0];
  for (size_t n = 1; n < factors.size(); ++n) product = product * factors[n];
  return product;
}

Expr all_of(const Exprs& conditions) {
  Expr all = true;
  for (const Expr& condition : conditions) all = all && condition;
  return all;
}

}  // namespace attnc
