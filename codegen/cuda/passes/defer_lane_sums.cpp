#include <algorithm>
#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Whether a statement adds to a row's sum, which it may first scale.
bool accumulates_by_row(const Statement& statement, const BlockKernel& kernel) {
  const auto* sum = statement.as<Reduce>();
  if (sum == nullptr || sum->op != Op::Sum || !sum->initial.defined() || !kernel.in_registers(sum->target))
    return false;
  const Expr& target = sum->target;
  const Exprs factors = flatten(sum->initial, Op::Mul);
  const auto reads_it = [&](const Expr& e) { return !reads_in(e, target.name()).empty(); };
  return sum->over.size() == 1 && sum->over[0].same(sum->lanes) && contains(factors, target) &&
         std::ranges::count_if(factors, reads_it) == 1 && !reads_it(sum->value);
}

/// Adds up what the threads of a row hold of its sum.
Statement total_of(const Expr& sum, BlockKernel& kernel) {
  const Spread& columns = kernel.columns;
  if (columns.warps == 1) return Map{{sum, intrinsic(Intrinsic::SumOfLanes, {sum, columns.lanes})}};
  // Across warps it is a reduction like any other, in which a thread counts once for each of its slots.
  const Expr axis = tile_axis(kernel.names.fresh("holder"), columns.granule(), columns.granule());
  const double share = 1 / static_cast<double>(columns.slots(axis));
  return Reduce{{.target = sum, .value = sum * share, .lanes = axis}, Op::Sum, {axis}};
}

void defer_in(Block& block, BlockKernel& kernel) {
  for (Statement& statement : std::exchange(block, {})) {
    Block totals;
    if (auto* loop = statement.as<Loop>()) {
      walk(loop->body, [&](Statement& nested) {
        if (!accumulates_by_row(nested, kernel)) return;
        Reduce& sum = *nested.as<Reduce>();
        // Every lane starts with a copy of the tile, so only a zero is counted the right number of times.
        if (count_mentions(loop->body, sum.target.name()) > 1 || !is_cleared(sum.target, block)) return;
        sum.is_partial = true;
        totals.push_back(total_of(sum.target, kernel));
      });
    }
    if (Block* body = statement.body()) defer_in(*body, kernel);
    block.push_back(std::move(statement));
    append(block, totals);
  }
}

}  // namespace

void defer_lane_sums(BlockKernel& kernel) { defer_in(kernel.body, kernel); }

}  // namespace attnc::cuda
