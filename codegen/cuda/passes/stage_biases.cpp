#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/multiples.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/packed_rows.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/visibility.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

class BiasStager {
 public:
  BiasStager(const Expr& keys, const Multiples& multiples, BlockKernel& kernel, const Program& program)
      : keys_(keys), multiples_(multiples), kernel_(kernel), program_(program) {}

  /// `staged` has the reads that enclosing blocks have copied. Only a producer can start a copy early that
  /// stands under a condition.
  void stage(Block& block, ExprMap<Expr> staged, bool may_copy) {
    for (Statement& statement : std::exchange(block, {})) {
      if (Block* body = statement.body()) stage(*body, staged, kernel_.strategy.has_roles);
      if (spans_scores(statement)) {
        Expr& value = statement.assign()->value;
        value = rewrite(value, [&](const Expr& e) -> Expr {
          if (e.op() != Op::Read) return {};
          if (may_copy && !staged.contains(e)) staged[e] = copy_of(e, block);
          return staged.contains(e) ? staged.at(e) : e;
        });
      }
      block.push_back(std::move(statement));
    }
  }

 private:
  bool spans_scores(const Statement& statement) const {
    const Exprs axes = statement.axes();
    return (statement.is<Map>() || statement.is<Reduce>()) && !statement.is<Dot>() &&
           !kernel_.is_flat(statement) && statement.assign()->lanes.defined() &&
           statement.assign()->lanes.same(keys_) && subtract(axes, {kernel_.row, keys_}).empty();
  }

  /// The same element from a tile, whose copy is appended, or `read` itself if it cannot move in chunks.
  Expr copy_of(const Expr& read, Block& out) {
    const Buffer* buffer = program_.find(read.name());
    if (buffer == nullptr || !buffer->is_aligned || buffer->may_alias || read.type() == Type::Int)
      return read;
    // The tile's axes, and where the scores stand on each.
    ExprMap<Expr> places;
    const Expr element = by_position(simplify(without_broadcasts(read, program_)), places);
    const Expr along = contiguous_axis(element, program_, /*may_run_out=*/true);
    const int64_t run = kChunkBytes / static_cast<int64_t>(size_of(buffer->dtype));
    Exprs axes = element.free_axes();
    // stage_operands() copies a vector of reals, word by word.
    if (!element.depends_on(keys_) || !along.defined() ||
        (axes.size() == 1 && buffer->dtype == kernel_.real) || capacity_of(along) % run != 0 ||
        !multiples_.holds(element.operands().back() - along, run))
      return read;

    // A count may end within a chunk, so the copy goes on to the end of the tile or of the tensor's row.
    const Expr whole = tile_axis(kernel_.names.fresh("column"), capacity_of(along), capacity_of(along));
    places[whole] = places.contains(along) ? places.at(along) : along;
    axes = unite(subtract(axes, {along}), {whole});
    const Expr moved = substitute(element, {{along, whole}});
    const int64_t guards = moved.integer() | int64_t{1} << (moved.operands().size() - 1);
    const Expr tile = kernel_.declare_shared(read.name() + "_tile", axes, buffer->dtype, read.type());
    kernel_.biases.insert(tile.name());
    out.emplace_back(Map{{.target = tile,
                          .value = Expr::make(Op::Read, read.type(), moved.operands(), read.name(),
                                              static_cast<double>(guards)),
                          .lanes = whole}});
    return simplify(substitute(tile, places));
  }

  /// Where the heads of a group read the same elements, puts an axis of positions in the place of the rows.
  Expr by_position(const Expr& element, ExprMap<Expr>& places) const {
    const Expr& row = kernel_.row;
    const int64_t members = kernel_.row_multiple;
    if (members == 1 || !element.depends_on(row)) return element;
    const Expr position = tile_axis(kernel_.names.fresh("position"), simplify(row.extent() / members),
                                    capacity_of(row) / members);
    Expr shared = simplify(unpack_rows(element, position, row, multiples_, kernel_));
    if (shared.depends_on(row)) return element;
    places[position] = row / members;
    return shared;
  }

  Expr keys_;
  const Multiples& multiples_;
  BlockKernel& kernel_;
  const Program& program_;
};

}  // namespace

void stage_biases(BlockKernel& kernel, const Program& program) {
  if (kernel.lanes != Lanes::Rows || kernel.bias_buffers == 0 || !kernel.arch.has_tensor_pipeline() ||
      capacity_of(kernel.row) % kernel.rows.granule() != 0)
    return;
  const Multiples multiples(kernel.body);
  for_each<Loop>(kernel.body, [&](Loop& loop) {
    const auto makes_scores = [&](const Statement& statement) {
      const auto* dot = statement.as<Dot>();
      return dot != nullptr && dot->instruction != nullptr && dot->lanes.same(loop.axis);
    };
    if (loop.axis.defined() && capacity_of(loop.axis) % kernel.columns.granule() == 0 &&
        any_statement(loop, makes_scores))
      BiasStager(loop.axis, multiples, kernel, program).stage(loop.body, {}, true);
  });
}

}  // namespace attnc::cuda
