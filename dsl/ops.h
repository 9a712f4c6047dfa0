#pragma once

#include <limits>

#include "attnc/dsl/dtype.h"
#include "attnc/dsl/expr.h"

#pragma GCC visibility push(default)

/// The operators and functions of the language. An integer beside a real is promoted; other
/// mismatches are refused.
namespace attnc {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// An index in [0, extent). An extent that depends on another axis makes this one ragged.
class Axis : public Expr {
 public:
  /// `origin` is where position 0 lies when the runs of a ragged axis are packed end to end.
  Axis(const std::string& name, const Expr& extent, Expr origin = 0);

  /// The index into a packed tensor: the origin plus this axis.
  Expr packed() const;

 private:
  Expr origin_;
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr clamp(const Expr& x, const Expr& low, const Expr& high);
/// Integer division that rounds up.
Expr ceil_div(const Expr& a, const Expr& b);
Expr abs(const Expr& x);
Expr exp(const Expr& x);
Expr log(const Expr& x);
Expr tanh(const Expr& x);
Expr sqrt(const Expr& x);
Expr sin(const Expr& x);
Expr cos(const Expr& x);
Expr sigmoid(const Expr& x);
/// log(1 + x) and exp(x) - 1, which stay accurate near 0.
Expr log1p(const Expr& x);
Expr expm1(const Expr& x);
/// log(1 + exp(x)) and log(sigmoid(x)), which neither overflow nor lose their tails.
Expr softplus(const Expr& x);
Expr log_sigmoid(const Expr& x);
Expr erf(const Expr& x);
/// A real, unless the base is an integer and the exponent is an integer constant that is not negative.
Expr pow(const Expr& base, const Expr& exponent);
/// The value of `x`, through which no gradient flows.
Expr stop_gradient(const Expr& x);

/// These work on the bits of integers, in two's complement. All but the shifts also join conditions.
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator~(const Expr& a);
/// A count outside 0 to 63 shifts every bit out. A shift to the right keeps the sign.
Expr operator<<(const Expr& a, const Expr& count);
Expr operator>>(const Expr& a, const Expr& count);

Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
Expr select(const Expr& condition, const Expr& yes, const Expr& no);

Expr to_real(const Expr& x);
/// Rounds down. NaN gives 0, and the result is limited to ±2^53.
Expr to_int(const Expr& x);
/// The nearest value that the float type `dtype` can hold, as a real.
Expr round_to(DType dtype, const Expr& x);

/// A random real in [0, 1), which depends on nothing but the integers `seed` and `position`. So it is the
/// same in every pass, schedule and target. The last coordinate is the cheap one to vary, and repeats after
/// 2^24.
Expr uniform(const Expr& seed, const Exprs& position);

/// The sum of `value` over the positions of `axis` at which `where` holds.
Expr sum(const Axis& axis, const Expr& value, const Expr& where = true);
/// The sum of `value` over the positions of `axis` up to and including the present one.
Expr cumsum(const Axis& axis, const Expr& value);
/// The largest `value` over the positions at which `where` holds, or -inf if there are none.
Expr max_over(const Axis& axis, const Expr& value, const Expr& where = true);

/// A softmax along an axis. As an expression, it is the weight at that axis.
class Softmax : public Expr {
 public:
  /// The largest visible score, the sink included; -inf for an empty row.
  Expr max() const;
  /// The sum of exp(score - max), the sink included; 0 for an empty row.
  Expr sum() const;
  /// The natural log of the sum of exp(score).
  Expr lse() const;

 private:
  friend Softmax softmax(const Axis& axis, const Expr& score, const Expr& where, const Expr& sink);
  explicit Softmax(Expr weight) : Expr(std::move(weight)) {}
};

/// Normalises `score` over the positions at which `where` holds. `sink` is one more score, which takes
/// its share of the weight and has no position. Hidden positions, and all those of an empty row, weigh 0.
Softmax softmax(const Axis& axis, const Expr& score, const Expr& where = true, const Expr& sink = -kInfinity);

/// The positions of the largest values along an axis. As an expression, it is the position at rank().
class TopK : public Expr {
 public:
  /// The axis of ranks, on which 0 is the largest value.
  Axis rank() const;
  /// The position that has this rank, or -1 if too few positions are visible or the rank is not below k.
  Expr operator()(const Expr& rank) const;

 private:
  friend TopK top_k(const Axis& axis, const Expr& value, const Expr& k, const Expr& where);
  explicit TopK(Expr position) : Expr(std::move(position)) {}
};

/// Ranks the positions of `axis` at which `where` holds, the largest `value` first and the earliest among
/// ties. A value of -inf or NaN hides its position. `k` is a compile-time count, or an axis of ranks with
/// that extent.
TopK top_k(const Axis& axis, const Expr& value, const Expr& k, const Expr& where = true);

/// Refuses a name that is not a letter followed by letters, digits and single underscores.
void check_name(std::string_view kind, std::string_view name);

}  // namespace attnc

#pragma GCC visibility pop
