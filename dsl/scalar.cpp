#include "attnc/dsl/scalar.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "attnc/dsl/dtype.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

double floor_mod(double a, double b) {
  if (b == 0) return 0;
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double round_trip(DType dtype, double value) {
  double storage = 0;
  encode(dtype, value, &storage);
  return decode(dtype, &storage);
}

uint64_t word_of(double integer) { return static_cast<int64_t>(std::clamp(integer, -0x1p62, 0x1p62)); }

int64_t bits_of(double integer) { return static_cast<int64_t>(word_of(integer)); }
bool is_shift(double count) { return count >= 0 && count < 64; }

/// The y of 1 + exp(y), if `e` has that form.
Expr exponent_beside_one(const Expr& e) {
  for (size_t n = 0; n < 2 && e.op() == Op::Add; ++n) {
    if (e[n].is(1) && e[1 - n].op() == Op::Exp) return e[1 - n][0];
  }
  return {};
}

/// The y of 1 / (1 + exp(y)), if `e` has that form.
Expr exponent_of_sigmoid(const Expr& e) {
  return e.op() == Op::Div && e[0].is(1) ? exponent_beside_one(e[1]) : Expr();
}

// Users' seeds must keep their meaning, so these two never change. Each target's prelude has them too.

uint64_t next_key(uint64_t key, uint64_t word) {
  uint64_t x = (key + 1) * 0x9e3779b97f4a7c15 + word;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x >> 16;
}

double draw(uint32_t low, uint32_t high, uint32_t counter) {
  uint32_t x = low + counter * 0x9e3779b9;
  x = (x ^ x >> 16) * 0x7feb352d + high;
  x = (x ^ x >> 15) * 0x846ca68b;
  return (x >> 8) * 0x1p-24;
}

double evaluate_shared(const Expr& root, const Symbols& symbols) {
  // As constants of type Real, values pass through unchanged.
  const Rule leaf = [&](const Expr& e) -> Expr {
    if (is_pointwise(e.op())) return {};
    if (!e.operands().empty()) refuse("'{}' must depend on dimensions and parameters alone", to_string(e));
    return evaluate(e, symbols);
  };
  return rewrite(root, leaf, [&](const Expr& e) { return Expr(evaluate(e, symbols)); }).number();
}

}  // namespace

bool is_pointwise(Op op) {
  return (op >= Op::Add && op <= Op::RoundTo) || (op >= Op::Log1p && op <= Op::ShiftRight);
}

double apply_op(const Expr& e, std::span<const double> operands) {
  const double a = operands[0];
  const double b = operands.size() > 1 ? operands[1] : 0;
  switch (e.op()) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Div: return e.type() == Type::Real ? a / b : b == 0 ? 0 : (a - floor_mod(a, b)) / b;
    case Op::Mod: return floor_mod(a, b);
    case Op::Min: return a < b ? a : b;
    case Op::Max: return a > b ? a : b;
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Decay:
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Softplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    case Op::Erf: return std::erf(a);
    case Op::Pow: return std::pow(a, b);
    case Op::StopGradient: return a;
    case Op::BitAnd: return static_cast<double>(bits_of(a) & bits_of(b));
    case Op::BitOr: return static_cast<double>(bits_of(a) | bits_of(b));
    case Op::BitXor: return static_cast<double>(bits_of(a) ^ bits_of(b));
    case Op::ShiftLeft: return is_shift(b) ? static_cast<double>(bits_of(a) << bits_of(b)) : 0;
    case Op::ShiftRight: return static_cast<double>(bits_of(a) >> (is_shift(b) ? bits_of(b) : 63));
    case Op::Hash: return static_cast<double>(next_key(word_of(a), word_of(b)));
    case Op::Uniform: return draw(word_of(a), word_of(b), word_of(operands[2]));
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    case Op::And: return a != 0 && b != 0;
    case Op::Or: return a != 0 || b != 0;
    case Op::Not: return a == 0;
    case Op::Select: return a != 0 ? b : operands[2];
    case Op::ToReal: return a + 0.0;
    case Op::ToInt: return std::isnan(a) ? 0 : std::clamp(std::floor(a), -0x1p53, 0x1p53);
    case Op::RoundTo: return round_trip(static_cast<DType>(e.integer()), a);
    case Op::Const:
    case Op::Symbol:
    case Op::Axis:
    case Op::Read:
    case Op::Sum:
    case Op::MaxOver:
    case Op::Softmax:
    case Op::SoftmaxMax:
    case Op::SoftmaxSum:
    case Op::SoftmaxWeight:
    case Op::TopK:
    case Op::Ranked:
    case Op::Intrinsic:
    case Op::Load: break;
  }
  internal_error("not a pointwise operator");
}

double evaluate(const Expr& e, const Symbols& symbols) {
  if (e.is_const()) return e.number();
  if (e.op() == Op::Symbol) {
    const auto found = symbols.find(e.name());
    if (found == symbols.end()) refuse("'{}' has no value here", e.name());
    return found->second;
  }
  // Calls evaluate small expressions, and plain recursion allocates nothing. Others may share their parts.
  if (constexpr double kSmall = 1024; e.unshared_size() > kSmall) return evaluate_shared(e, symbols);
  if (!is_pointwise(e.op())) refuse("'{}' must depend on dimensions and parameters alone", to_string(e));
  std::array<double, 3> operands{};
  for (size_t n = 0; n < e.operands().size(); ++n) operands[n] = evaluate(e[n], symbols);
  return apply_op(e, operands);
}

Expr as_softplus(const Expr& e) {
  if (e.op() != Op::Log && e.op() != Op::Log1p) return {};
  const Expr x = e.op() == Op::Log ? e[0] : e[0].op() == Op::Neg ? 1.0 - e[0][0] : 1.0 + e[0];
  if (const Expr y = exponent_beside_one(x); y.defined()) return softplus(y);
  if (const Expr y = exponent_of_sigmoid(x); y.defined()) return -softplus(y);
  const Expr y = x.op() == Op::Sub && x[0].is(1) ? exponent_of_sigmoid(x[1]) : Expr();
  return y.defined() ? -softplus(-y) : Expr();
}

}  // namespace attnc
