#include "attnc/codegen/analysis/bounds.h"

#include <algorithm>
#include <cmath>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

using Binary = Expr (*)(const Expr&, const Expr&);

/// An end that needs both operands' ends.
Expr both(Binary op, const Expr& a, const Expr& b) { return a.defined() && b.defined() ? op(a, b) : Expr(); }
/// An end that either operand's end gives.
Expr either(Binary op, const Expr& a, const Expr& b) {
  return !a.defined() ? b : !b.defined() ? a : op(a, b);
}

Expr or_else(const Expr& e, const Expr& fallback) { return e.defined() ? e : fallback; }

Interval operand_bounds(const Expr& e, const Scope& scope) {
  return e.is_const() ? Interval{e, e} : *scope(e);
}

Interval sum_bounds(const Linear& sum, const Scope& scope) {
  Interval total{sum.constant, sum.constant};
  for (const auto& [atom, factor] : sum.terms) {
    Interval part = operand_bounds(atom, scope);
    if (factor < 0) std::swap(part.low, part.high);
    total = {both(operator+, total.low, both(operator*, part.low, factor)),
             both(operator+, total.high, both(operator*, part.high, factor))};
  }
  return total;
}

Interval condition_bounds(const Expr& e, const Scope& scope) {
  if (e.op() == Op::Select) return operand_bounds((e[0] && e[1]) || (!e[0] && e[2]), scope);
  if (e.op() == Op::NotEqual) return operand_bounds(!(e[0] == e[1]), scope);
  if (e.op() == Op::Not) {
    const Interval inner = operand_bounds(e[0], scope);
    return {!inner.high, !inner.low};
  }
  if (e.op() == Op::And || e.op() == Op::Or) {
    const Interval a = operand_bounds(e[0], scope);
    const Interval b = operand_bounds(e[1], scope);
    return {e.with({a.low, b.low}), e.with({a.high, b.high})};
  }
  if (e.op() == Op::Read || e[0].type() != Type::Int) return {false, true};
  const Interval gap = operand_bounds(e[0] - e[1], scope);
  const auto holds = [&](Binary test, const Expr& end, bool unknown) {
    return or_else(both(test, end, 0), unknown);
  };
  if (e.op() == Op::Less) return {holds(operator<, gap.high, false), holds(operator<, gap.low, true)};
  if (e.op() == Op::LessEqual) return {holds(operator<=, gap.high, false), holds(operator<=, gap.low, true)};
  return {holds(operator==, gap.low, false) && holds(operator==, gap.high, false),
          holds(operator<=, gap.low, true) && holds(operator>=, gap.high, true)};
}

/// `*`, `/` and `%` by something that is fixed and not negative.
Interval scaled_bounds(const Expr& e, const Interval& a, const Interval& b) {
  const auto is_scale = [](const Interval& x) {
    return x.low.defined() && x.low.same(x.high) && range_of(x.low).low >= 0;
  };
  if (e.op() == Op::Mul && is_scale(a) && !is_scale(b)) return scaled_bounds(e, b, a);
  if (!is_scale(b)) return {};
  const Expr& scale = b.low;
  if (e.op() == Op::Mul) return {both(operator*, a.low, scale), both(operator*, a.high, scale)};
  if (e.op() == Op::Div) return {both(operator/, a.low, scale), both(operator/, a.high, scale)};
  const Expr last = max(scale - 1, 0);
  if (!a.low.defined() || !a.high.defined()) return {0, last};
  const Expr wraps = a.low / scale != a.high / scale;
  return {select(wraps, 0, a.low % scale), select(wraps, last, a.high % scale)};
}

Interval constant_bounds(const Expr& e) {
  const auto end = [](double x) { return std::abs(x) <= 0x1p53 ? Expr::constant(Type::Int, x) : Expr(); };
  const Range range = range_of(e);
  return {end(range.low), end(range.high)};
}

Interval integer_bounds(const Expr& e, const Scope& scope) {
  if (const Linear sum = Linear::of(e); sum.terms.size() != 1 || !sum.terms[0].atom.same(e)) {
    return sum_bounds(sum, scope);
  }
  const auto of = [&](size_t operand) { return operand_bounds(e[operand], scope); };
  switch (e.op()) {
    case Op::Mul:
    case Op::Div:
    case Op::Mod: return scaled_bounds(e, of(0), of(1));
    case Op::Abs: return operand_bounds(max(max(e[0], -e[0]), 0), scope);
    case Op::Min:
    case Op::Max: {
      const Interval a = of(0);
      const Interval b = of(1);
      if (e.op() == Op::Min) return {both(min, a.low, b.low), either(min, a.high, b.high)};
      return {either(max, a.low, b.low), both(max, a.high, b.high)};
    }
    case Op::Select: {
      const Interval a = of(1);
      const Interval b = of(2);
      return {both(min, a.low, b.low), both(max, a.high, b.high)};
    }
    case Op::ShiftRight: {
      const Interval a = of(0);
      if (!e[1].is_const()) return constant_bounds(e);
      return {both(operator>>, a.low, e[1]), both(operator>>, a.high, e[1])};
    }
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor: return constant_bounds(e);
    default: return {};
  }
}

Interval node_bounds(const Expr& e, const std::optional<Interval>& known, const Scope& scope) {
  // An end uses each of its operands' ends several times, so it can grow exponentially. Long before that, it
  // costs more than it can save.
  constexpr double kLongestEnd = 4096;
  Interval result = known                    ? *known
                    : e.type() == Type::Bool ? condition_bounds(e, scope)
                                             : integer_bounds(e, scope);
  for (Expr* end : {&result.low, &result.high}) {
    if (!end->defined()) continue;
    *end = simplify(*end);
    if (!known && end->unshared_size() > kLongestEnd)
      *end = e.type() == Type::Bool ? Expr(end == &result.high) : Expr();
  }
  return result;
}

bool varies(const Expr& e) {
  return any_node(e, [](const Expr& part) { return part.op() == Op::Axis || part.op() == Op::Read; });
}

/// One end of limits(). Each round removes the axes that stand outside reads, or else the outermost reads.
Expr limit(Expr e, Expr Interval::* end, const Algorithm& algorithm) {
  while (e.defined() && varies(e)) {
    const Exprs leaves =
        collect(e, [](const Expr& part) { return part.op() == Op::Axis || part.op() == Op::Read; });
    const bool has_axis = std::ranges::any_of(leaves, [](const Expr& leaf) { return leaf.op() == Op::Axis; });
    e = bounds(e,
               [&](const Expr& part) -> std::optional<Interval> {
                 if (part.op() == Op::Axis) return Interval{0, part.extent() - 1};
                 if (!varies(part) || (part.op() == Op::Read && has_axis)) return Interval{part, part};
                 const Domain* domain = part.op() == Op::Read ? algorithm.find_domain(part.name()) : nullptr;
                 if (domain == nullptr || part.type() != Type::Int || domain->kind == Domain::Kind::Any)
                   return std::nullopt;
                 const Interval held{to_int(domain->low), to_int(domain->high)};
                 // A read that may fall outside its tensor may give zero.
                 return part.number() == 0 ? held : Interval{min(held.low, 0), max(held.high, 0)};
               }).*
        end;
  }
  return e;
}

}  // namespace

Interval bounds(const Expr& e, const Scope& scope) {
  ExprMap<Interval> found;
  // Each operand's interval comes through this scope, which works it out once.
  const Scope once = [&](const Expr& part) {
    if (!found.contains(part)) found.emplace(part, node_bounds(part, scope(part), once));
    return found.at(part);
  };
  return operand_bounds(e, once);
}

Interval limits(const Expr& e, const Algorithm& algorithm) {
  const Expr simple = simplify(e);
  return {limit(simple, &Interval::low, algorithm), limit(simple, &Interval::high, algorithm)};
}

Expr longest(const Expr& axis, const Algorithm& algorithm) {
  const Expr most = limits(axis.extent(), algorithm).high;
  if (!most.defined()) {
    refuse("nothing limits '{}', the extent of '{}'; give its inputs a domain, such as Domain::length()",
           to_string(axis.extent()), axis.name());
  }
  return simplify(max(most, 0));
}

std::optional<PackedRuns> packed_runs(const Expr& count, const Algorithm& algorithm) {
  for (const auto& [offset, factor] : Linear::of(count).terms) {
    const InputDecl* input = offset.op() == Op::Read ? algorithm.find_input(offset.name()) : nullptr;
    if (factor > 0 || input == nullptr || input->domain.kind != Domain::Kind::Offsets) continue;
    const Expr& axis = offset[0];
    if (axis.op() != Op::Axis || varies(axis.extent())) continue;
    if (simplify((offset - offset.with({axis + 1})) * factor == count).is(true))
      return PackedRuns{axis, offset * -factor, to_int(input->domain.high) * -factor};
  }
  return std::nullopt;
}

}  // namespace attnc
