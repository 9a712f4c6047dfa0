#include "attnc/codegen/scan/decays.h"

#include <algorithm>
#include <cmath>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {
namespace {

/// Interval arithmetic on reals. A limit that a value can reach with a slope is set a little further out.
class RealRanges {
 public:
  explicit RealRanges(const Algorithm& algorithm) : algorithm_(algorithm) {}

  Range of(const Expr& x) {
    if (const auto found = known_.find(x); found != known_.end()) return found->second;
    const Range range = work_out(x);
    return known_[x] = std::isnan(range.low) || std::isnan(range.high) ? kAny : range;
  }

 private:
  static constexpr Range kAny{-kInfinity, kInfinity};
  static constexpr double kMargin = 1e-6;

  static Range product(Range a, Range b) {
    const auto times = [](double x, double y) { return x == 0 || y == 0 ? 0 : x * y; };
    const auto [low, high] =
        std::minmax({times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
    return {low, high};
  }

  static Range rising(Range a, double (*function)(double)) { return {function(a.low), function(a.high)}; }

  Range of_read(const Expr& read) {
    if (const FuncDecl* func = algorithm_.find_func(read.name())) {
      if (func->placement == Placement::Scan) return kAny;
      const Range inside = of(func->value);
      return {std::min({inside.low, func->padding, 0.0}), std::max({inside.high, func->padding, 0.0})};
    }
    const Domain& domain = algorithm_.find_input(read.name())->domain;
    if (domain.kind != Domain::Kind::Range) return kAny;
    const double low = of(to_real(domain.low)).low;
    return {low > 0 ? low / 2 : low - kMargin, of(to_real(domain.high)).high + kMargin};
  }

  Range work_out(const Expr& x) {
    if (x.is_const()) return {x.number(), x.number()};
    if (x.op() == Op::Read) return of_read(x);
    if (x.op() == Op::ToReal) return x[0].type() == Type::Bool ? Range{0, 1} : range_of(x[0]);
    if (x.operands().empty() || is_reduction(x.op())) return kAny;
    const size_t first = x.op() == Op::Select ? 1 : 0;
    if (x[first].type() != Type::Real) return kAny;
    const Range a = of(x[first]);
    const Range b = x.operands().size() > 1 ? of(x[first + 1]) : a;
    switch (x.op()) {
      case Op::StopGradient: return a;
      case Op::Add: return {a.low + b.low, a.high + b.high};
      case Op::Sub: return {a.low - b.high, a.high - b.low};
      case Op::Neg: return {-a.high, -a.low};
      case Op::Mul: return product(a, b);
      case Op::Div: return b.low >= 0 ? product(a, {1 / b.high, 1 / std::abs(b.low)}) : kAny;
      case Op::Select: return {std::min(a.low, b.low), std::max(a.high, b.high)};
      case Op::Min: return {std::min(a.low, b.low), std::min(a.high, b.high) + kMargin};
      case Op::Max: {
        const double low = std::max(a.low, b.low);
        return {low > 0 ? low / 2 : low - kMargin, std::max(a.high, b.high)};
      }
      case Op::Exp: return rising(a, std::exp);
      case Op::Expm1: return rising(a, std::expm1);
      case Op::Log: return rising(a, std::log);
      case Op::Sqrt: return rising(a, std::sqrt);
      case Op::Tanh: return rising(a, std::tanh);
      case Op::Softplus: return rising(rising(a, std::exp), std::log1p);
      case Op::Pow: return a.low >= 0 ? rising(product(rising(a, std::log), b), std::exp) : kAny;
      default: return kAny;
    }
  }

  const Algorithm& algorithm_;
  ExprMap<Range> known_;
};

}  // namespace

bool is_decay(const Expr& x, const Algorithm& algorithm) { return RealRanges(algorithm).of(x).low >= 0; }

}  // namespace attnc::scan
