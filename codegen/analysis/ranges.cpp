#include "attnc/codegen/analysis/ranges.h"

#include <algorithm>
#include <cmath>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/scalar.h"

namespace attnc {
namespace {

constexpr Range kAnything{-kInfinity, kInfinity};

Range multiply(Range a, Range b) {
  const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
  const auto [low, high] =
      std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

}  // namespace

Range Ranges::of(const Expr& e) {
  if (constexpr double kWorthKeeping = 32; e.unshared_size() < kWorthKeeping) return work_out(e);
  if (const auto found = known_.find(e); found != known_.end()) return found->second;
  return known_[e] = work_out(e);
}

Range Ranges::of_difference(const Expr& a, const Expr& b) { return of(Linear::of(a - b).to_expr()); }

Range Ranges::work_out(const Expr& e) {
  if (e.is_const()) return {e.number(), e.number()};
  if (e.op() == Op::Symbol) return e.number() != 0 ? Range{0, kInfinity} : kAnything;
  if (e.op() == Op::Axis) return {0, std::max(of(e.extent()).high - 1, 0.0)};
  if (e.op() == Op::Hash) return {0, 0x1p48 - 1};
  if (!is_pointwise(e.op()) || e.op() == Op::ToInt) return kAnything;
  const size_t first = e.op() == Op::Select ? 1 : 0;
  const Range a = of(e[first]);
  const Range b = e.operands().size() > 1 ? of(e[first + 1]) : a;
  switch (e.op()) {
    case Op::Add: return {a.low + b.low, a.high + b.high};
    case Op::Sub: return {a.low - b.high, a.high - b.low};
    case Op::Neg: return {-a.high, -a.low};
    case Op::Mul: return multiply(a, b);
    case Op::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::Abs: return {0, std::max(-a.low, a.high)};
    case Op::Select: return {std::min(a.low, b.low), std::max(a.high, b.high)};
    case Op::BitAnd:
      if (a.low < 0 && b.low < 0) return kAnything;
      return {0, a.low < 0 ? b.high : b.low < 0 ? a.high : std::min(a.high, b.high)};
    case Op::BitOr:
    case Op::BitXor: return a.low >= 0 && b.low >= 0 ? Range{0, a.high + b.high} : kAnything;
    case Op::ShiftRight: return {std::min(a.low, 0.0), std::max(a.high, -1.0)};
    case Op::Mod: return b.low >= 0 ? Range{0, std::max(b.high - 1, 0.0)} : kAnything;
    case Op::Div:
      if (b.low > 0 && b.low == b.high) return {std::floor(a.low / b.low), std::floor(a.high / b.low)};
      return a.low >= 0 && b.low >= 0 ? Range{0, a.high} : kAnything;
    default: return kAnything;
  }
}

}  // namespace attnc
