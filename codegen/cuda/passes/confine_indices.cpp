#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

Expr confine_indices(const Expr& root, const Algorithm& algorithm) {
  return rewrite(root, {}, [&](const Expr& e) -> Expr {
    const InputDecl* input =
        e.op() == Op::Read && e.type() == Type::Int ? algorithm.find_input(e.name()) : nullptr;
    // guard_accesses() has already confined the inputs that have exempt entries.
    if (input == nullptr || input->domain.kind == Domain::Kind::Any || !input->domain.where.is(true))
      return {};
    const Expr low = to_int(input->domain.low);
    const Expr high = to_int(input->domain.high);
    // The nearest slot may be in use, so a bad one becomes none.
    if (input->domain.kind == Domain::Kind::Slots) return simplify(select(e > high, low, max(e, low)));
    // A guarded read may give zero.
    return simplify(e.number() == 0 ? clamp(e, low, high) : clamp(e, min(low, 0), max(high, 0)));
  });
}

void confine_all_indices(BlockKernel& kernel, const Program& program) {
  rewrite_all(kernel.body, [&](const Expr& e) { return confine_indices(e, program.algorithm); });
}

}  // namespace attnc::cuda
