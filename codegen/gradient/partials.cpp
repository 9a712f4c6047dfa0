#include "attnc/codegen/gradient/partials.h"

#include <numbers>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/scalar.h"

namespace attnc::gradient {
namespace {

bool is_leaf(const Expr& e) { return !is_pointwise(e.op()) || softmax_of_lse(e).defined(); }

/// Differentiates by one leaf. An undefined expression is an exact zero, which no product can turn into NaN.
class Differentiator {
 public:
  explicit Differentiator(const Expr& leaf) : known_{{leaf, 1.0}} {}

  Expr of(const Expr& e) {
    if (const auto found = known_.find(e); found != known_.end()) return found->second;
    const Expr derivative = e.type() != Type::Real || is_leaf(e) ? Expr() : by_rule(e);
    return known_[e] = derivative;
  }

 private:
  static Expr plus(const Expr& a, const Expr& b) { return !a.defined() ? b : !b.defined() ? a : a + b; }

  static Expr either(const Expr& condition, const Expr& yes, const Expr& no) {
    if (!yes.defined() && !no.defined()) return {};
    return select(condition, yes.defined() ? yes : 0.0, no.defined() ? no : 0.0);
  }

  Expr times(const Expr& factor, const Expr& inner) {
    const Expr derivative = of(inner);
    return derivative.defined() ? factor * derivative : Expr();
  }

  Expr by_rule(const Expr& e) {
    const Expr& x = e[0];
    switch (e.op()) {
      case Op::Add: return plus(of(x), of(e[1]));
      case Op::Sub: return plus(of(x), times(-1.0, e[1]));
      case Op::Mul: return plus(times(e[1], x), times(x, e[1]));
      case Op::Div: return is_sigmoid(e) ? times(-(e * (1.0 - e)), e[1][1][0]) : of_quotient(e);
      case Op::Neg: return times(-1.0, x);
      case Op::Min: return either(x < e[1], of(x), of(e[1]));
      case Op::Max: return either(x > e[1], of(x), of(e[1]));
      case Op::Abs: return times(to_real(x > 0.0) - to_real(x < 0.0), x);
      case Op::Exp:
      case Op::Decay: return times(e, x);
      case Op::Log: return times(1.0 / x, x);
      case Op::Tanh: return times(1.0 - e * e, x);
      case Op::Sqrt: return times(0.5 / e, x);
      case Op::Sin: return times(cos(x), x);
      case Op::Cos: return times(-sin(x), x);
      case Op::Log1p: return times(1.0 / (1.0 + x), x);
      case Op::Expm1: return times(exp(x), x);
      case Op::Softplus: return times(sigmoid(x), x);
      case Op::Erf: return times(2 * std::numbers::inv_sqrtpi * exp(-(x * x)), x);
      case Op::Pow: return of_power(e);
      case Op::Select: return either(x, of(e[1]), of(e[2]));
      case Op::RoundTo: return of(x);
      case Op::StopGradient:
      case Op::ToReal:
      case Op::Uniform: return {};
      default: internal_error("a real operator has no derivative rule");
    }
  }

  Expr of_quotient(const Expr& e) { return plus(times(1.0 / e[1], e[0]), times(-e / e[1], e[1])); }

  /// Where the base or the exponent is 0, the usual formulas would give 0 * inf for a power that is constant.
  Expr of_power(const Expr& e) {
    return plus(times(select(e[1] == 0.0, 0.0, e[1] * pow(e[0], e[1] - 1.0)), e[0]),
                times(select(e[0] == 0.0, 0.0, e * log(e[0])), e[1]));
  }

  /// By the quotient rule, 1 / (1 + exp(y)) would have the derivative 0 * inf for a large y.
  static bool is_sigmoid(const Expr& e) {
    return e[0].is(1) && e[1].op() == Op::Add && e[1][0].is(1) && e[1][1].op() == Op::Exp;
  }

  ExprMap<Expr> known_;
};

}  // namespace

Expr softmax_of_lse(const Expr& e) {
  const bool fits = e.op() == Op::Add && e[0].op() == Op::SoftmaxMax && e[1].op() == Op::Log &&
                    e[1][0].op() == Op::SoftmaxSum && e[1][0][0].same(e[0][0]);
  return fits ? e[0][0] : Expr();
}

Exprs leaves_of(const Expr& e) {
  Exprs leaves;
  visit(e, [&](const Expr& part) {
    if (part.type() != Type::Real || part.is_const() || part.op() == Op::Symbol ||
        part.op() == Op::StopGradient)
      return false;
    if (is_leaf(part)) leaves.push_back(part);
    return !is_leaf(part);
  });
  return leaves;
}

Expr partial(const Expr& e, const Expr& leaf) { return simplify(Differentiator(leaf).of(e)); }

}  // namespace attnc::gradient
