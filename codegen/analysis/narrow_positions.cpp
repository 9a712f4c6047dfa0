#include "attnc/codegen/analysis/narrow_positions.h"

#include <algorithm>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/ir.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Well inside the integers that an f32 holds exactly.
constexpr double kExact = 1 << 22;

/// The most that `e` can change along `lanes`.
double spread(const Expr& e, const Expr& lanes) {
  // Only a hash or the like is this large, and its parts may be shared beyond counting.
  constexpr double kLargestPosition = 4096;
  if (!e.depends_on(lanes)) return 0;
  if (e.unshared_size() > kLargestPosition) return kInfinity;
  const auto of = [&](size_t operand) { return spread(e[operand], lanes); };
  const bool by_constant = e.operands().size() == 2 && e[1].is_const();
  switch (e.op()) {
    case Op::Axis: return static_cast<double>(capacity_of(e));
    case Op::Neg:
    case Op::Abs: return of(0);
    case Op::Add:
    case Op::Sub: return of(0) + of(1);
    case Op::Min:
    case Op::Max: return std::min(of(0) + of(1), range_of(e).high - range_of(e).low);
    case Op::Mul: return by_constant ? of(0) * std::abs(e[1].number()) : kInfinity;
    case Op::Div: return e[1].depends_on(lanes) ? kInfinity : of(0) + 1;
    case Op::Mod: return by_constant ? std::abs(e[1].number()) : kInfinity;
    default: return kInfinity;
  }
}

/// `e` as `offset + base`, where the offset is small and the base is the same in every lane.
struct Split {
  Expr offset;
  Expr base;
};

std::optional<Split> split(const Expr& e, const Expr& lanes) {
  Linear rest = Linear::of(e);
  const Expr moving =
      rest.take([&](const Linear::Term& term) { return term.atom.depends_on(lanes); }).to_expr();
  if (moving.free_axes().size() != 1 || spread(moving, lanes) > kExact) return std::nullopt;
  const Expr first = substitute(moving, {{lanes, 0}});
  const Expr offset = simplify(moving - first);
  return Split{offset.op() == Op::Neg ? -to_real(offset[0]) : to_real(offset),
               simplify(rest.to_expr() + first)};
}

Expr narrow(const Expr& e, const Expr& lanes) {
  if (!e.depends_on(lanes) || e.op() == Op::Read || e.op() == Op::Load) return e;
  if (e.operands().empty() || e[0].type() != Type::Int) return {};
  if (e.op() == Op::ToReal) {
    if (const std::optional<Split> parts = split(e[0], lanes))
      return simplify(parts->offset + to_real(parts->base));
    if (e[0].op() != Op::Abs && e[0].op() != Op::Min && e[0].op() != Op::Max) return e;
    Exprs operands;
    for (const Expr& operand : e[0].operands()) operands.push_back(narrow(to_real(operand), lanes));
    return Expr::make(e[0].op(), Type::Real, operands);
  }
  if (e.type() != Type::Bool) return e;
  const std::optional<Split> parts = split(e[0] - e[1], lanes);
  return parts ? e.with({parts->offset, simplify(to_real(-parts->base))}) : e;
}

}  // namespace

Expr narrow_positions(const Expr& root, const Expr& lanes) {
  return rewrite(root, [&](const Expr& e) { return narrow(e, lanes); });
}

}  // namespace attnc
