#include <utility>

#include "attnc/codegen/analysis/multiples.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/packed_rows.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// With fewer rows to a head, too few scores share a diagonal.
constexpr int64_t kShortestDiagonal = 16;

/// Has every read that moves with `axis` test its indices. The corners of a tile may hold no score.
Expr guarded_along(const Expr& root, const Expr& axis) {
  return rewrite(root, {}, [&](const Expr& e) -> Expr {
    if (e.op() != Op::Read) return {};
    int64_t guards = e.integer();
    for (size_t n = 0; n < e.operands().size(); ++n) guards |= e[n].depends_on(axis) ? int64_t{1} << n : 0;
    return Expr::make(Op::Read, e.type(), e.operands(), e.name(), static_cast<double>(guards));
  });
}

class DiagonalStager {
 public:
  DiagonalStager(BlockKernel& kernel, const Program& program)
      : kernel_(kernel),
        program_(program),
        multiples_(kernel.body),
        members_(kernel.row_multiple),
        length_(capacity_of(kernel.row) / members_) {}

  /// The same element from a tile of diagonals, whose copy is appended. Undefined if the read has none.
  Expr stage(const Expr& read, const Expr& column, Block& out) {
    if (length_ < kShortestDiagonal) return {};
    // The heads alternate, so a thread copies for one head, and a warp's reads meet different banks.
    const int64_t width = length_ + capacity_of(column);
    const Expr place = tile_axis(Names(kernel_.names).fresh("diagonal"), members_ * width, members_ * width);
    const Expr once = simplify(
        unpack_rows(read, column - place / members_ + length_ - 1, place % members_, multiples_, kernel_));
    if (once.depends_on(column) || once.depends_on(kernel_.row)) return {};

    const Expr own = tile_axis(kernel_.names.fresh("diagonal"), members_ * width, members_ * width);
    const Expr tile =
        kernel_.declare_shared(read.name() + "_diagonals", {own}, program_.find(read.name())->dtype);
    out.emplace_back(
        Map{{.target = tile, .value = guarded_along(substitute(once, {{place, own}}), own), .lanes = own}});
    const Expr& row = kernel_.row;
    return tile.with({simplify((column - row / members_ + length_ - 1) * members_ + row % members_)});
  }

 private:
  BlockKernel& kernel_;
  const Program& program_;
  Multiples multiples_;
  int64_t members_;
  int64_t length_;
};

}  // namespace

void stage_diagonals(BlockKernel& kernel, const Program& program) {
  if (kernel.rows.lanes == 1) return;
  DiagonalStager stager(kernel, program);
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    if (auto* map = statement.as<Map>();
        map != nullptr && kernel.in_registers(map->target) && map->lanes.defined()) {
      map->value = rewrite(map->value, [&](const Expr& e) -> Expr {
        const bool spans_tile = e.op() == Op::Read && e.type() == Type::Real && !kernel.is_tile(e) &&
                                e.depends_on(kernel.row) && e.depends_on(map->lanes);
        return spans_tile ? stager.stage(e, map->lanes, out) : Expr();
      });
    }
    out.push_back(std::move(statement));
  });
}

}  // namespace attnc::cuda
