#pragma once

#include <vector>

#include "attnc/codegen/tile/builder.h"

/// One step of the sums and maxima that no softmax weighs.
namespace attnc {

/// `total = initial + the sum of value`, or the like for a maximum, along `over` and where `where` holds.
struct Addend {
  Expr total;
  Expr initial;
  Op op;
  Expr over;
  /// The other side of the tile of scores. A factor that is the same all along it can be a dot's operand.
  Expr across;
  Expr value;
  Expr where;
};

/// Takes in all of `addends` at the positions where `visible` holds, which is everywhere if `unmasked` does.
///
/// It computes their short reductions, then their terms, then the mask, and then the sums, so that targets
/// find all the maps side by side. What several terms share is computed once: a backward step has one tile of
/// weights, and one of their gradients, for all its dots.
void take_in(TileBuilder& builder, const std::vector<Addend>& addends, const Expr& visible,
             const Expr& unmasked);

/// A tile, and what it holds at hidden positions.
struct Hidden {
  Expr tile;
  double value;
};

void hide(TileBuilder& builder, const std::vector<Hidden>& tiles, const Expr& visible, const Expr& unmasked);

}  // namespace attnc
