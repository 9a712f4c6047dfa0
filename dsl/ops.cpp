#include "attnc/dsl/ops.h"

#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

Expr expect(const Expr& x, Type type, std::string_view role) {
  if (x.type() != type) {
    refuse("{} must be {}, but '{}' is {}", role, to_string(type), to_string(x), to_string(x.type()));
  }
  return x;
}

Expr expect_number(const Expr& x) {
  if (x.type() == Type::Int || x.type() == Type::Real) return x;
  refuse("'{}' is {}, not a number; use select() or to_real()", to_string(x), to_string(x.type()));
}

Exprs promote(const Expr& a, const Expr& b) {
  if (expect_number(a).type() == expect_number(b).type()) return {a, b};
  return {to_real(a), to_real(b)};
}

Expr arithmetic(Op op, const Expr& a, const Expr& b) {
  const Exprs operands = promote(a, b);
  return Expr::make(op, operands[0].type(), operands);
}

Expr compare(Op op, const Expr& a, const Expr& b) { return Expr::make(op, Type::Bool, promote(a, b)); }

Expr real_function(Op op, const Expr& x) { return Expr::make(op, Type::Real, {to_real(expect_number(x))}); }

/// `identity` is the operand that leaves the other unchanged, as in a mask built up from `true`.
Expr logic(Op op, const Expr& a, const Expr& b, bool identity) {
  for (const Expr& operand : {a, b}) expect(operand, Type::Bool, "an operand of && or ||");
  if (a.is(identity)) return b;
  return b.is(identity) ? a : Expr::make(op, Type::Bool, {a, b});
}

Expr bitwise(Op op, const Expr& a, const Expr& b) {
  for (const Expr& operand : {a, b}) expect(operand, Type::Int, "an operand of a bit operation");
  return Expr::make(op, Type::Int, {a, b});
}

Expr integer_power(const Expr& base, int64_t exponent) {
  if (exponent < 2) return exponent == 0 ? 1 : base;
  const Expr root = integer_power(base, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * base;
}

Exprs reduction_operands(const Axis& axis, const Expr& value, const Expr& where) {
  for (const Expr& other : select(expect(where, Type::Bool, "a mask"), value, value).free_axes()) {
    if (other.extent().depends_on(axis)) {
      refuse("'{}' is reduced while '{}', whose extent depends on it, is still free", axis.name(),
             other.name());
    }
  }
  return {axis, to_real(value), where};
}

}  // namespace

void check_name(std::string_view kind, std::string_view name) {
  constexpr size_t kLongest = 64;
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  const auto is_word = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; };
  if (name.empty() || name.size() > kLongest || !is_letter(name[0]) || !std::ranges::all_of(name, is_word) ||
      name.ends_with('_') || name.find("__") != std::string_view::npos) {
    refuse("'{}' cannot name {}: use up to {} letters and digits, a letter first, with single '_' between",
           name, kind, kLongest);
  }
}

Axis::Axis(const std::string& name, const Expr& extent, Expr origin)
    : Expr(make(Op::Axis, Type::Int, {expect(extent, Type::Int, "an extent")}, name)),
      origin_(std::move(origin)) {
  check_name("an axis", name);
}

Expr Axis::packed() const { return origin_.is(0) ? Expr(*this) : origin_ + *this; }

Expr operator+(const Expr& a, const Expr& b) { return arithmetic(Op::Add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return arithmetic(Op::Sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return arithmetic(Op::Mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return arithmetic(Op::Div, a, b); }
Expr operator%(const Expr& a, const Expr& b) {
  for (const Expr& operand : {a, b}) expect(operand, Type::Int, "an operand of %");
  return arithmetic(Op::Mod, a, b);
}
Expr operator-(const Expr& a) { return Expr::make(Op::Neg, expect_number(a).type(), {a}); }
Expr min(const Expr& a, const Expr& b) { return arithmetic(Op::Min, a, b); }
Expr max(const Expr& a, const Expr& b) { return arithmetic(Op::Max, a, b); }
Expr clamp(const Expr& x, const Expr& low, const Expr& high) { return max(min(x, high), low); }
Expr ceil_div(const Expr& a, const Expr& b) { return (a + b - 1) / b; }
Expr abs(const Expr& x) { return Expr::make(Op::Abs, expect_number(x).type(), {x}); }
Expr exp(const Expr& x) { return real_function(Op::Exp, x); }
Expr log(const Expr& x) { return real_function(Op::Log, x); }
Expr tanh(const Expr& x) { return real_function(Op::Tanh, x); }
Expr sqrt(const Expr& x) { return real_function(Op::Sqrt, x); }
Expr sin(const Expr& x) { return real_function(Op::Sin, x); }
Expr cos(const Expr& x) { return real_function(Op::Cos, x); }
Expr sigmoid(const Expr& x) { return 1.0 / (1.0 + exp(-x)); }
Expr log1p(const Expr& x) { return real_function(Op::Log1p, x); }
Expr expm1(const Expr& x) { return real_function(Op::Expm1, x); }
Expr softplus(const Expr& x) { return real_function(Op::Softplus, x); }
Expr log_sigmoid(const Expr& x) { return -softplus(-x); }
Expr erf(const Expr& x) { return real_function(Op::Erf, x); }

Expr pow(const Expr& base, const Expr& exponent) {
  const Exprs operands = promote(base, exponent);
  if (operands[0].type() == Type::Int && exponent.is_const() && exponent.integer() >= 0) {
    if (exponent.integer() > 63)
      refuse("the power {} of the integer '{}' overflows; use to_real()", exponent.integer(),
             to_string(base));
    return integer_power(base, exponent.integer());
  }
  return Expr::make(Op::Pow, Type::Real, {to_real(base), to_real(exponent)});
}

Expr stop_gradient(const Expr& x) { return x.type() == Type::Real ? real_function(Op::StopGradient, x) : x; }

Expr operator&(const Expr& a, const Expr& b) {
  return a.type() == Type::Bool ? a && b : bitwise(Op::BitAnd, a, b);
}
Expr operator|(const Expr& a, const Expr& b) {
  return a.type() == Type::Bool ? a || b : bitwise(Op::BitOr, a, b);
}
Expr operator^(const Expr& a, const Expr& b) {
  return a.type() == Type::Bool ? (a && !b) || (!a && b) : bitwise(Op::BitXor, a, b);
}
Expr operator~(const Expr& a) {
  return a.type() == Type::Bool ? !a : -1 - expect(a, Type::Int, "the operand of ~");
}
Expr operator<<(const Expr& a, const Expr& count) { return bitwise(Op::ShiftLeft, a, count); }
Expr operator>>(const Expr& a, const Expr& count) { return bitwise(Op::ShiftRight, a, count); }

Expr operator<(const Expr& a, const Expr& b) { return compare(Op::Less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return compare(Op::LessEqual, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator==(const Expr& a, const Expr& b) { return compare(Op::Equal, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return compare(Op::NotEqual, a, b); }
Expr operator&&(const Expr& a, const Expr& b) { return logic(Op::And, a, b, true); }
Expr operator||(const Expr& a, const Expr& b) { return logic(Op::Or, a, b, false); }
Expr operator!(const Expr& a) {
  return Expr::make(Op::Not, Type::Bool, {expect(a, Type::Bool, "the operand of !")});
}

Expr select(const Expr& condition, const Expr& yes, const Expr& no) {
  expect(condition, Type::Bool, "a condition");
  const Exprs values = yes.type() == no.type() ? Exprs{yes, no} : promote(yes, no);
  return Expr::make(Op::Select, values[0].type(), {condition, values[0], values[1]});
}

Expr to_real(const Expr& x) {
  if (x.type() == Type::Real) return x;
  return x.is_const() ? Expr(x.number()) : Expr::make(Op::ToReal, Type::Real, {x});
}

Expr to_int(const Expr& x) {
  if (x.type() == Type::Bool) return select(x, 1, 0);
  return x.type() == Type::Int ? x : Expr::make(Op::ToInt, Type::Int, {x});
}

Expr round_to(DType dtype, const Expr& x) {
  if (!is_float(dtype)) refuse("round_to() needs a float type, not {}; use to_int()", to_string(dtype));
  return Expr::make(Op::RoundTo, Type::Real, {to_real(x)}, {}, static_cast<double>(dtype));
}

Expr uniform(const Expr& seed, const Exprs& position) {
  // Reals hold these exactly, and run along the lanes of a vector as 64-bit integers cannot.
  constexpr int64_t kWord = 1 << 24;
  if (position.empty()) refuse("uniform() needs a position");
  for (const Expr& coordinate : position) expect(coordinate, Type::Int, "a position");
  Expr key = Expr::make(Op::Hash, Type::Int, {0, expect(seed, Type::Int, "a seed")});
  for (size_t n = 0; n + 1 < position.size(); ++n) key = Expr::make(Op::Hash, Type::Int, {key, position[n]});
  return Expr::make(Op::Uniform, Type::Real,
                    {to_real(key % kWord), to_real(key / kWord), to_real(position.back() % kWord)});
}

Expr sum(const Axis& axis, const Expr& value, const Expr& where) {
  return Expr::make(Op::Sum, Type::Real, reduction_operands(axis, value, where));
}

Expr cumsum(const Axis& axis, const Expr& value) {
  Axis earlier(axis.name() + "_past", axis.extent());
  while (value.depends_on(earlier)) earlier = Axis(earlier.name() + "2", axis.extent());
  return sum(earlier, substitute(value, {{axis, earlier}}), earlier <= axis);
}

Expr max_over(const Axis& axis, const Expr& value, const Expr& where) {
  return Expr::make(Op::MaxOver, Type::Real, reduction_operands(axis, value, where));
}

Softmax softmax(const Axis& axis, const Expr& score, const Expr& where, const Expr& sink) {
  if (sink.depends_on(axis))
    refuse("a sink has no position, but '{}' depends on '{}'", to_string(sink), axis.name());
  Exprs operands = reduction_operands(axis, score, where);
  operands.push_back(to_real(sink));
  const Expr state = Expr::make(Op::Softmax, Type::SoftmaxState, operands);
  return Softmax(Expr::make(Op::SoftmaxWeight, Type::Real, {state, operands[1], where}));
}

Expr Softmax::max() const { return make(Op::SoftmaxMax, Type::Real, {operands()[0]}); }
Expr Softmax::sum() const { return make(Op::SoftmaxSum, Type::Real, {operands()[0]}); }
Expr Softmax::lse() const { return max() + log(sum()); }

TopK top_k(const Axis& axis, const Expr& value, const Expr& k, const Expr& where) {
  const Expr rank = k.op() == Op::Axis ? k : Axis("rank", expect(k, Type::Int, "the k of top_k()"));
  if (any_node(rank.extent(), [](const Expr& e) { return e.op() == Op::Axis || e.op() == Op::Read; }))
    refuse("the k of top_k() must be known at compile time, but it is '{}'", to_string(rank.extent()));
  Exprs operands = reduction_operands(axis, expect_number(value), where);
  operands.push_back(rank.extent());
  return TopK(Expr::make(Op::Ranked, Type::Int, {Expr::make(Op::TopK, Type::Ranking, operands), rank}));
}

Axis TopK::rank() const { return {operands()[1].name(), operands()[1].extent()}; }
Expr TopK::operator()(const Expr& rank) const {
  return with({operands()[0], expect(rank, Type::Int, "a rank")});
}

}  // namespace attnc
