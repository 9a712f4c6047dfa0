#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/chores.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

void skip_faulty_tasks(BlockKernel& kernel, const Program& program) {
  if (!kernel.strategy.takes_chores || std::ranges::all_of(program.algorithm.outputs(), &FuncDecl::in_place))
    return;
  const Chores chores = chores_of(program);
  if (!chores.is_host(kernel)) return;

  Expr is_faulty = false;
  const auto add = [&](const InputDecl& input, const Expr& position) {
    const auto [axes, fails] = faults_of(input, position, program, kernel.names);
    if (axes.empty()) {
      is_faulty = is_faulty || fails;
      return;
    }
    const Expr entry = natural(kernel.names.fresh("entry"));
    is_faulty =
        is_faulty || intrinsic(Intrinsic::AnyEntry,
                               {entry, axes[0].extent(), substitute(fails, {{axes[0], entry}})}, Type::Bool);
  };
  for (const InputDecl* input : chores.others) add(*input, {});
  for (const GridAxis& axis : kernel.grid) {
    if (chores.by_sequence.empty() || !axis.task.defined() || !axis.task.same(chores.sequence)) continue;
    for (const InputDecl* input : chores.by_sequence) add(*input, axis.index);
  }
  kernel.body = {If{simplify(!is_faulty), std::move(kernel.body)}};
}

}  // namespace attnc::cuda
