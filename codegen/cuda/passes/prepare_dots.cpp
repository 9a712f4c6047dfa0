#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

void round_operands(BlockKernel& kernel) {
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    if (auto* dot = statement.as<Dot>(); dot != nullptr && kernel.in_registers(dot->left())) {
      const Expr left = dot->left();
      const Expr rounded = kernel.declare_in(Space::Registers, Layout::Fragments, left.name() + "_rounded",
                                             left.operands(), dot->instruction->operand);
      out.emplace_back(Map{{.target = rounded, .value = left, .lanes = dot->over[0]}});
      dot->value = rounded * dot->right();
    }
    out.push_back(std::move(statement));
  });
}

void separate_initials(BlockKernel& kernel) {
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    if (auto* dot = statement.as<Dot>();
        dot != nullptr && dot->initial.defined() && !dot->initial.same(dot->target)) {
      const Expr initial = std::exchange(dot->initial, dot->target);
      const Map start{{.target = dot->target, .value = initial, .lanes = dot->lanes}};
      const bool scales_rows = initial.op() == Op::Mul && initial[0].same(dot->target) &&
                               kernel.in_registers(initial[1]) && initial[1].operands().size() == 1;
      // A softmax scales its sums only when a row maximum rises, which is rare after the first step.
      if (scales_rows) {
        out.emplace_back(
            If{intrinsic(Intrinsic::AnyDiffers, {symbol(initial[1].name())}, Type::Bool), {start}});
      } else {
        out.emplace_back(start);
      }
    }
    out.push_back(std::move(statement));
  });
}

}  // namespace attnc::cuda
