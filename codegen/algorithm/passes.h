#pragma once

#include <optional>

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/scalar.h"

/// The passes that run between binding and fusion.
namespace attnc {

/// Decides what is stored and what is computed where it is read, and does both.
///
/// `sizes` has the rough values of the run-time dimensions of a forward pass, and one that it lacks counts
/// as small. Without it the algorithm is about to be differentiated, where storing an operand always pays.
Algorithm place_funcs(const Algorithm& algorithm, const std::optional<Symbols>& sizes = {});

/// Replaces reads of the funcs that have this placement by their definitions. An automatic one stays if it
/// holds a reduction, unless it is a matrix of scores whose readers can compute it as they go.
Algorithm inline_funcs(Algorithm algorithm, Placement which);

/// Moves the masks that are spelt as arithmetic to their reductions, where they can hide whole tiles.
///
/// They are the conditions that make a softmax's score -inf, or the term of a long sum 0, by whatever way.
Algorithm find_masks(Algorithm algorithm);

/// Makes each long contraction a product of two plain reads where that pays.
///
/// In `sum(d, q(i, d) * rotated(k, j, d))`, every tile of rows would rotate all the keys again, so they
/// become a func in the type of `k`. A sum of several products becomes several sums.
Algorithm store_operands(Algorithm algorithm, const std::optional<Symbols>& sizes);

/// Replaces each short sum that picks the one position of a swap, such as `d` where `(d + 32) % 64 == n`, by
/// its value there. Only constant extents show that an index is its own inverse.
Algorithm resolve_swaps(const Algorithm& algorithm);

/// Has each output that may be the same tensor as an input wait, in a func of its own, until nothing reads
/// that input any more. One that is only ever read where it is about to be written needs no such func.
Algorithm delay_overwrites(Algorithm algorithm);

/// Makes a gathered operand of a sum read zero where the mask hides it from every row, as a length does.
///
/// Such a position is inside a tile, where its weight of 0 would not cancel a NaN in a dot.
Algorithm guard_gathers(Algorithm algorithm);

/// Where neighbouring queries share a list of keys, as in `table(i / 64, n)`, defines a func by blocks and
/// their members, so that a block's queries can be the rows of a dot. The last block may overhang, so the
/// func must be one stage already, whose rows do not meet.
FuncDecl split_listers(FuncDecl func);

/// For each definition that may miss some elements, one to run before it, which writes the padding value.
///
/// A func that is packed by offsets is padded only past the last offset, and any other is filled whole.
std::vector<FuncDecl> paddings(const Algorithm& algorithm);

/// Marks each index of a read or store that cannot be proved in range, so that targets test it.
Expr guard_accesses(const Expr& root, const Algorithm& algorithm);

/// Whether guard_accesses() has marked index `n` of `access`.
inline bool is_guarded(const Expr& access, size_t n) { return (access.integer() >> n & 1) != 0; }

}  // namespace attnc
