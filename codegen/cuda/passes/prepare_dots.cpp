#include <algorithm>
#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Whether warpgroups have just handed each other a dot's left operand in shared memory. They had better load
/// it than leave that to the dot, which would need a fence while the next step's copies are on their way.
bool is_handed_over(const Dot& dot, const Block& before, const BlockKernel& kernel) {
  constexpr int64_t kLongestInRegisters = 128;
  const auto writes_it = [&](const Statement& statement) {
    return statement.is<Map>() && statement.assign()->target.same(dot.left()) && !kernel.is_flat(statement);
  };
  return kernel.has_warpgroup_dots && kernel.columns.is_parted && dot.instruction->transposes &&
         capacity_of(dot.over[0]) <= kLongestInRegisters && std::ranges::any_of(before, writes_it);
}

}  // namespace

void round_operands(BlockKernel& kernel) {
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    if (auto* dot = statement.as<Dot>();
        dot != nullptr && dot->left_type &&
        (kernel.in_registers(dot->left()) || is_handed_over(*dot, out, kernel))) {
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
