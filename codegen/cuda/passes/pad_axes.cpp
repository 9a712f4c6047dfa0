#include <algorithm>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// What each axis must be a multiple of. They are all powers of two.
ExprMap<int64_t> granules_of(BlockKernel& kernel) {
  ExprMap<int64_t> granules = {{kernel.row, kernel.rows.granule()}};
  const auto require = [&](const Expr& axis, int64_t granule) {
    granules[axis] = std::max(granules[axis], granule);
  };
  walk(kernel.body, [&](const Statement& statement) {
    for (const Expr& axis : statement.axes()) require(axis, 1);
    if (const Assign* assign = statement.assign(); assign != nullptr && assign->lanes.defined())
      require(assign->lanes, kernel.is_flat(statement) ? assign->run : kernel.columns.granule());
    if (const auto* dot = statement.as<Dot>()) require(dot->over[0], dot->instruction->depth);
  });
  // A compiler may load the whole chunk around the elements that it needs, so none is left unwritten.
  for (const Tile& tile : kernel.tiles) {
    if (tile.space == Space::Shared)
      require(tile.axes().back(), kChunkBytes / static_cast<int64_t>(size_of(tile.dtype)));
  }
  return granules;
}

/// Clamping cannot bring an index into an empty range, so what is read through one is guarded against that.
Expr has_room(const Expr& access, const Algorithm& algorithm) {
  Expr holds = true;
  for (const Expr& index : access.operands()) {
    for (const Expr& read : collect(index, [](const Expr& e) { return e.op() == Op::Read; })) {
      const InputDecl* input = algorithm.find_input(read.name());
      if (input != nullptr && input->domain.kind == Domain::Kind::Index)
        holds = holds && to_int(input->domain.low) <= to_int(input->domain.high);
    }
  }
  return holds;
}

/// The first position that reads the same element as `axis` does. Guarding by it lets the rows of a page
/// share one look-up.
Expr first_alike(const Expr& read, const Expr& axis) {
  const Exprs uses =
      collect(read, [&](const Expr& e) { return e.same(axis) || (e.op() == Op::Div && e.depends_on(axis)); });
  const Expr& use = uses[0];
  const bool is_grouped = uses.size() == 1 && use.op() == Op::Div && use[1].is_const() &&
                          use[1].integer() > 0 && slope(use[0], axis) == 1;
  return is_grouped && read.free_axes().size() == 1 ? use * use[1] - (use[0] - axis) : axis;
}

Expr guard_and_flatten(const Expr& root, bool is_index, const BlockKernel& kernel, const Program& program);

/// A tile is padded as its axes are, but a computed index, such as `4 - d`, could leave it in the padding.
Expr kept_inside(const Expr& read, const BlockKernel& kernel, const Program& program) {
  Exprs indices;
  for (const Expr& index : read.operands()) {
    ExprMap<Expr> in_use;
    const auto [low, high] = range_of(index);
    const bool stays =
        low >= 0 && high < static_cast<double>(capacity_of(kernel.tile_of(read).axes()[indices.size()]));
    for (const Expr& axis : index.op() == Op::Axis || stays ? Exprs{} : index.free_axes()) {
      if (kernel.counts.contains(axis)) in_use[axis] = clamp(axis, 0, kernel.counts.at(axis) - 1);
    }
    indices.push_back(guard_and_flatten(substitute(index, in_use), false, kernel, program));
  }
  return read.with(indices);
}

/// An index may hold anything in the padding, since what is read through it has a guard of its own.
Expr guard_and_flatten(const Expr& root, bool is_index, const BlockKernel& kernel, const Program& program) {
  return rewrite(root, [&](const Expr& e) -> Expr {
    if (e.op() != Op::Read) return {};
    if (kernel.is_tile(e)) return kept_inside(e, kernel, program);
    Expr in_use = has_room(e, program.algorithm);
    for (const Expr& axis : e.free_axes()) {
      const auto count = kernel.counts.find(axis);
      if (count != kernel.counts.end() && varies_along(e, axis, program))
        in_use = (is_index ? first_alike(e, axis) : axis) < count->second && in_use;
    }
    Exprs indices;
    for (const Expr& index : e.operands()) indices.push_back(guard_and_flatten(index, true, kernel, program));
    const Expr load = flatten_reads(e.with(indices), program);
    return load.with({load[0], simplify(in_use && load[1])});
  });
}

}  // namespace

void pad_axes(BlockKernel& kernel, const Program& program) {
  ExprMap<Expr> padded;
  for (const auto& [axis, granule] : granules_of(kernel)) {
    const int64_t extent = (capacity_of(axis) + granule - 1) / granule * granule;
    padded[axis] = tile_axis(axis.name(), extent, extent);
    if (!axis.extent().is(static_cast<double>(extent))) kernel.counts[padded[axis]] = axis.extent();
  }
  walk(kernel.body, [&](Statement& statement) {
    ExprMap<Expr> here = padded;
    // A plain loop of a reduction just stops at the count.
    if (const auto* reduction = std::get_if<Reduce>(&statement)) {
      for (const Expr& axis : reduction->over) {
        if (kernel.spread_of(axis, *reduction) == nullptr) here.erase(axis);
      }
    }
    if (Assign* assign = statement.assign(); assign != nullptr && assign->lanes.defined())
      assign->lanes = padded.at(assign->lanes);
    for (Expr* e : statement.expressions())
      *e = guard_and_flatten(substitute(*e, here), false, kernel, program);
  });
  for (Tile& tile : kernel.tiles) tile.element = substitute(tile.element, padded);
  kernel.row = padded.at(kernel.row);
}

}  // namespace attnc::cuda
