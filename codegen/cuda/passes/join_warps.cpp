#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

void join_warps(BlockKernel& kernel, const Program& program) {
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    if (!statement.is<Reduce>() || statement.is<Dot>() || statement.as<Reduce>()->is_partial)
      return out.push_back(std::move(statement));
    Reduce& reduction = *statement.as<Reduce>();
    int64_t warps = 1;
    Expr own = 0;
    for (const Expr& axis : reduction.over) {
      const Spread* spread = kernel.spread_of(axis, reduction);
      if (spread == nullptr || spread->warps == 1) continue;
      warps *= spread->warps;
      own = own * spread->warps + spread->origin / spread->span();
    }
    if (warps > 1) {
      const Expr warp = tile_axis(kernel.names.fresh("warp"), warps, warps);
      const Type type = reduction.value.type();
      const Expr results = kernel.declare_shared(
          reduction.target.name() + "_by_warp", unite({warp}, reduction.target.free_axes()),
          type == Type::Int ? DType::I64 : program.algorithm.real_type(), type);
      Reduce within = reduction;
      within.target = substitute(results, {{warp, simplify(own)}});
      within.initial = {};
      out.emplace_back(std::move(within));
      if (contains(reduction.over, reduction.lanes)) reduction.lanes = {};
      reduction.value = results;
      reduction.over = {warp};
    }
    out.push_back(std::move(statement));
  });
}

}  // namespace attnc::cuda
