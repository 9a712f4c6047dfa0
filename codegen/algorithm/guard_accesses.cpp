#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

bool never_negative(const Expr& e, const Algorithm& algorithm) {
  const Expr low = limits(e, algorithm).low;
  return low.defined() && range_of(low).low >= 0;
}

/// The unproved indices become a bit mask in the node's number.
Expr guard(const Expr& access, const Algorithm& algorithm) {
  if (access.op() != Op::Read) return {};
  const Exprs& shape = shape_of(access.name(), algorithm);
  int unproved = 0;
  for (size_t n = 0; n < shape.size(); ++n) {
    const bool inside =
        never_negative(access[n], algorithm) && never_negative(shape[n] - 1 - access[n], algorithm);
    if (!inside) unproved |= 1 << n;
  }
  return Expr::make(Op::Read, access.type(), access.operands(), access.name(), unproved);
}

/// The proofs trust every domain, so entries that are exempt from its check are forced into it.
Expr confine(const Expr& e, const Algorithm& algorithm) {
  const InputDecl* input =
      e.op() == Op::Read && e.type() == Type::Int ? algorithm.find_input(e.name()) : nullptr;
  if (input == nullptr || input->domain.where.is(true)) return {};
  return clamp(e, to_int(input->domain.low), to_int(input->domain.high));
}

}  // namespace

Expr guard_accesses(const Expr& root, const Algorithm& algorithm) {
  const Expr guarded = rewrite(root, {}, [&](const Expr& e) { return guard(e, algorithm); });
  return rewrite(guarded, {}, [&](const Expr& e) { return confine(e, algorithm); });
}

}  // namespace attnc
