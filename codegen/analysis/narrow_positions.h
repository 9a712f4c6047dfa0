#pragma once

#include "attnc/dsl/expr.h"

namespace attnc {

/// Rewrites position arithmetic along `lanes` to run on reals, with no loss.
///
/// Positions are 64-bit, which vectors and GPUs handle slowly. But within a tile they differ by little, so `i
/// <= j` becomes `real(i - i0) <= real(j - i0)`, where i0 is the first lane's `i`. The left side is exact,
/// and the right one is the same in every lane and can only be rounded when it is too far away to matter.
Expr narrow_positions(const Expr& root, const Expr& lanes);

}  // namespace attnc
