#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

void join_warps(BlockKernel& kernel, const Program& program) {
  expand_assigns(kernel.body, [&](Assign assign, Block& out) {
    int64_t warps = 1;
    Expr own = 0;
    for (const Expr& axis : assign.over) {
      const Spread* spread = kernel.spread_of(axis, assign);
      if (spread == nullptr || spread->warps == 1) continue;
      warps *= spread->warps;
      own = own * spread->warps + spread->origin / spread->span();
    }
    if (warps > 1) {
      const Expr warp = tile_axis(kernel.names.fresh("warp"), warps, warps);
      const Type type = assign.value.type();
      const Expr results =
          kernel.declare_shared(assign.target.name() + "_by_warp", unite({warp}, assign.target.free_axes()),
                                type == Type::Int ? DType::I64 : program.algorithm.real_type(), type);
      Assign within = assign;
      within.target = substitute(results, {{warp, simplify(own)}});
      within.initial = {};
      out.emplace_back(std::move(within));
      if (contains(assign.over, assign.lanes)) assign.lanes = {};
      assign.value = results;
      assign.over = {warp};
    }
    out.emplace_back(std::move(assign));
  });
}

}  // namespace attnc::cuda
