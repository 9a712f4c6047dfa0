#include "attnc/codegen/analysis/domain_check.h"

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

DomainCheck domain_check(const InputDecl& input, const Algorithm& algorithm, Names names) {
  const Domain& domain = input.domain;
  Exprs axes;
  ExprMap<Expr> renamed;
  for (size_t n = 0; n < input.shape.size(); ++n) {
    axes.push_back(Axis(names.fresh(domain.axes.empty() ? "n" : domain.axes[n].name()), input.shape[n]));
    if (!domain.axes.empty()) renamed[domain.axes[n]] = axes[n];
  }
  const Expr value = Expr::make(Op::Read, is_float(input.dtype) ? Type::Real : Type::Int, axes, input.name);
  Expr holds = domain.low <= value && value <= domain.high;
  if (domain.kind == Domain::Kind::Offsets) {
    holds = select(axes[0] == 0, value == 0, value.with({axes[0] - 1}) <= value && value <= domain.high);
  }
  return {axes, !holds, guard_accesses(substitute(domain.where, renamed), algorithm)};
}

}  // namespace attnc
