#include <algorithm>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// If `index` is `offsets(b) + i` over all the runs of some offsets, the last offset: where it stops.
Expr end_of_runs(const Expr& index, const Algorithm& algorithm) {
  const Exprs axes = index.free_axes();
  if (axes.size() != 2) return {};
  const Expr start = simplify(index - axes[1]);
  const InputDecl* offsets = start.op() == Op::Read ? algorithm.find_input(start.name()) : nullptr;
  if (offsets == nullptr || offsets->domain.kind != Domain::Kind::Offsets || !start[0].same(axes[0]))
    return {};
  const Expr length = start.with({simplify(axes[0] + 1)}) - start;
  const bool covers =
      simplify(axes[1].extent() == length && offsets->shape[0] == axes[0].extent() + 1).is(true);
  return covers ? start.with({axes[0].extent()}) : Expr();
}

/// Whether `index` reaches every position below `extent`: as an axis, or as a block and a place in it.
bool covers(const Expr& index, const Expr& extent) {
  const Exprs axes = index.free_axes();
  if (axes.size() != 2) return index.op() == Op::Axis && index.extent().same(extent);
  return std::ranges::any_of(axes, [&](const Expr& block) {
    const Expr place = subtract(axes, {block})[0];
    const Expr& size = place.extent();
    return size.is_const() &&
           simplify(index == block * size + place && block.extent() == ceil_div(extent, size)).is(true);
  });
}

bool reaches_all(const FuncDecl& func) {
  size_t axes = 0;
  for (size_t n = 0; n < func.indices.size(); ++n) {
    if (!covers(func.indices[n], func.shape[n])) return false;
    axes += func.indices[n].free_axes().size();
  }
  return free_axes(func.indices).size() == axes;
}

FuncDecl padding_of(const FuncDecl& func, const Algorithm& algorithm) {
  FuncDecl padding = func;
  padding.value = func.padding;
  padding.schedule = {};
  std::vector<size_t> partial;
  for (size_t n = 0; n < func.indices.size(); ++n) {
    padding.indices[n] = Axis("n" + std::to_string(n), func.shape[n]);
    if (func.indices[n].op() != Op::Axis || !func.indices[n].extent().same(func.shape[n]))
      partial.push_back(n);
  }
  if (partial.size() != 1 || free_axes(func.indices).size() != func.indices.size() + 1) return padding;
  const size_t packed = partial[0];
  if (const Expr end = end_of_runs(func.indices[packed], algorithm); end.defined()) {
    padding.indices[packed] = Axis("spare", func.shape[packed] - end, end).packed();
  }
  return padding;
}

}  // namespace

std::vector<FuncDecl> paddings(const Algorithm& algorithm) {
  std::vector<FuncDecl> definitions;
  for (const FuncDecl& func : algorithm.funcs) {
    if (func.is_padded && !reaches_all(func) && !func.in_place && !func.sorts() &&
        func.placement != Placement::Scan)
      definitions.push_back(padding_of(func, algorithm));
  }
  return definitions;
}

}  // namespace attnc
