#pragma once

#include "attnc/dsl/algorithm.h"

/// The passes that run between binding and fusion.
namespace attnc {

/// Replaces reads of intermediate funcs by their definitions, unless they hold a reduction or are marked as
/// stored.
Algorithm inline_funcs(Algorithm algorithm);

/// Has each output that may be the same tensor as an input wait, in a func of its own, until nothing reads
/// that input any more. One that is only ever read where it is about to be written needs no such func.
Algorithm delay_overwrites(Algorithm algorithm);

/// Makes a gathered operand of a sum read zero where the mask hides it from every row, as a length does.
///
/// Such a position is inside a tile, where its weight of 0 would not cancel a NaN in a dot.
Algorithm guard_gathers(Algorithm algorithm);

/// For each definition that may miss some elements, one to run before it, which writes the padding value.
///
/// A func that is packed by offsets is padded only past the last offset, and any other is filled whole.
std::vector<FuncDecl> paddings(const Algorithm& algorithm);

/// Marks each index of a read or store that cannot be proved in range, so that targets test it.
Expr guard_accesses(const Expr& root, const Algorithm& algorithm);

/// Whether guard_accesses() has marked index `n` of `access`.
inline bool is_guarded(const Expr& access, size_t n) { return (access.integer() >> n & 1) != 0; }

}  // namespace attnc
