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

/// Adds to `parts`, whose sum is a tensor's gradient, what `term` brings to `read`. Each part is a definition
/// with a name to start from.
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
void scatter(const Expr& read, const Term& term, const Ledger& ledger, std::vector<FuncDecl>& parts);

/// Two reads of the same rows of a tensor, as of a key whose start is the value, can share one row of
/// gradients and one sum. If two parts add up their rows alike, and those of `wide` are whole, this adds the
/// rows of `narrow` to them. It then gives true, and `narrow` must be dropped.
bool share_rows(const FuncDecl& narrow, const FuncDecl& wide, std::vector<FuncDecl>& funcs);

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
