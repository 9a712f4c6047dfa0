#pragma once

#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/gradient/invert_indices.h"

namespace attnc::gradient {

/// Where a scatter puts the funcs that it needs on the way.
struct Ledger {
  const Algorithm& forward;
  /// The forward func that holds the read.
  const FuncDecl& reader;
  Names& names;
  std::vector<FuncDecl>& funcs;
};

/// The part of a tensor's gradient that `term` brings to `read`, as a definition with a name to start from.
///
/// Its work is linear in the reads. How depends on the index:
///
/// | index                          | as in            | the term is                                       |
/// |--------------------------------|------------------|---------------------------------------------------|
/// | affine                         | a convolution    | read at the one position that reaches an element  |
/// | a function of i - j            | a relative bias  | summed along the diagonals first                  |
/// | table(i, n / 64) * 64 + n % 64 | a list of blocks | streamed over the readers of each block           |
/// | table(b, j / 16)               | pages            | summed to rows, which each element then adds up   |
/// | table(i, t)                    | a list of tokens | the same, for one slab of the queries at a time   |
FuncDecl scatter(const Expr& read, const Term& term, const Ledger& ledger);

/// An index as `block * extent + member`, where nothing else depends on the axis `member`.
struct BlockIndex {
  Expr block;
  Expr member;
};
std::optional<BlockIndex> as_block(const Placed& placed, size_t index);

/// Untangles all the indices by sorting their positions by the element that each reaches. The axes of those
/// positions become one, along the list of an element's readers. The sort is stable, so the order of the sum
/// is fixed. Each position of the axis `slab`, if there is one, has a sort and lists of its own.
void list_readers(Placed& placed, const Ledger& ledger, const Expr& slab);

}  // namespace attnc::gradient
