#include "attnc/codegen/cuda/steps.h"

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

Expr Steps::first() const { return from(loop_.backwards ? loop_.last() : loop_.begin); }

Expr Steps::after(const Expr& position) const { return from(position + stride()); }

Expr Steps::ahead(const Expr& position, const Expr& count) const { return position + count * stride(); }

Expr Steps::has(const Expr& position) const {
  return loop_.backwards ? loop_.begin <= position : position < loop_.end;
}

Expr Steps::from(const Expr& position) const {
  if (loop_.where.is(true)) return simplify(position);
  const Expr limit = loop_.backwards ? loop_.begin : loop_.end;
  return intrinsic(Intrinsic::FindStep, {loop_.index, simplify(position), limit, stride(), loop_.where},
                   Type::Int);
}

}  // namespace attnc::cuda
