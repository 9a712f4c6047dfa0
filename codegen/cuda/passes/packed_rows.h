#pragma once

#include "attnc/codegen/analysis/multiples.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/block.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

/// `read`, at the given position and member of a tile's packed rows. Where the two cannot be told apart, it
/// still depends on the row.
inline Expr unpack_rows(const Expr& read, const Expr& position, const Expr& member,
                        const Multiples& multiples, const BlockKernel& kernel) {
  const int64_t members = kernel.row_multiple;
  if (members == 1) return substitute(read, {{kernel.row, position}});
  return rewrite(read, [&](const Expr& e) -> Expr {
    if ((e.op() != Op::Div && e.op() != Op::Mod) || !e[1].is(static_cast<double>(members))) return {};
    const Expr first = simplify(e[0] - kernel.row);
    if (!first.free_axes().empty() || !multiples.holds(first, members)) return {};
    return e.op() == Op::Div ? first / members + position : member;
  });
}

}  // namespace attnc::cuda
