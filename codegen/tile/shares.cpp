#include "attnc/codegen/tile/shares.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

/// A shorter split would cost more to start and to merge than it saves.
constexpr int64_t kShortestShare = 128;

}  // namespace

Expr sequence_of_stream(const Stage& stage, const Algorithm& algorithm) {
  if (stage.stream.size() != 1 || !stage.side_sums.empty() || stage.tiled_column.defined()) return {};
  const Exprs axes = stage.stream[0].extent().free_axes();
  const Expr rows = stage.row_count();
  const auto is_plain = [](const Expr& axis) {
    return !any_node(axis.extent(), [](const Expr& e) { return e.op() == Op::Read || e.op() == Op::Axis; });
  };
  if (axes.size() != 1 || !contains(stage.tasks, axes[0]) || !std::ranges::all_of(stage.tasks, is_plain))
    return {};
  const std::optional<PackedRuns> runs = packed_runs(rows, algorithm);
  return (runs ? runs->axis.same(axes[0]) : is_plain(Axis("row", rows))) ? axes[0] : Expr();
}

Shares::Shares(TileBuilder& builder, Expr sequence, const Expr& length, Expr tiles, const Expr& total)
    : sequence_(std::move(sequence)),
      run_(natural(builder.kernel().names.fresh("sequence"))),
      tiles_(std::move(tiles)) {
  const Expr own = max(length, 0);
  const Expr sum =
      intrinsic(Intrinsic::SumOfRuns, {run_, sequence_.extent(), at(run_, tiles_ * own)}, Type::Int);
  const Expr work = builder.let("work", sum, true);
  splits_ = max(min(own * total / max(work, 1), own / kShortestShare), 1);
}

Expr Shares::at(const Expr& position, const Expr& e) const {
  return simplify(substitute(e, {{sequence_, position}}));
}

Expr Shares::splits(const Expr& position) const { return at(position, splits_); }

Expr Shares::first_place(const Expr& position) const {
  return intrinsic(Intrinsic::SumOfRuns, {run_, position, at(run_, tiles_ * splits_)}, Type::Int);
}

Expr Shares::sequence_at(const Expr& place) const {
  return intrinsic(Intrinsic::RunAt, {run_, place, sequence_.extent(), at(run_, tiles_ * splits_)},
                   Type::Int);
}

}  // namespace attnc
