#pragma once

#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// The part of a streamed axis that a tile of rows can see.
struct Reach {
  Expr begin;
  Expr end;
  /// The terms of the mask that these bounds do not capture.
  Expr rest;
};

/// Turns the terms of `mask` that are affine in the streamed `axis` into loop bounds.
///
/// For `j <= i` and rows 128 to 191, the loop ends at 192. The bounds are exact, never rounded to a step, so
/// positions that no row sees at either end are never read.
Reach find_reach(const Expr& mask, const Expr& axis, TileKernel& kernel, Block& block);

/// A condition that holds if `mask` is true anywhere in a tile, and one that holds only if it is true
/// throughout.
///
/// Both come from interval arithmetic, so they cost a few scalar operations, plus one pass over any values
/// that the mask reads, such as document ids. Those passes are appended to `block`.
struct Coverage {
  Expr some;
  Expr all;
};
Coverage find_coverage(const Expr& mask, const Expr& unbounded_terms, TileKernel& kernel, Block& block);

}  // namespace attnc
