#pragma once

#include <map>

#include "attnc/dsl/algorithm.h"

/// Sorts reductions into those that stream, those that fit inside a tile, and those that need their own
/// stage.
namespace attnc {

/// A reduction with directly nested sums merged into it.
struct Reduction {
  Op op;
  Exprs axes;
  Expr value;
  Expr where;
  /// For a sum weighted by a softmax over its own axis: that softmax. `value` then lacks the weight, and
  /// `where` includes the softmax's mask.
  Expr softmax;

  static Reduction of(const Expr& e);
};

/// Whether a reduction can be computed whole inside a tile.
bool fits_in_tile(const Expr& e);

/// The outermost reductions in `e` that are too long to sit inside a tile, with the softmaxes that weigh them
/// first.
Exprs streamed_reductions(const Expr& e);

/// The factor of a sum that is a softmax's weight at the sum's own axis, if there is one.
Expr online_weight(const Expr& e);

Expr decay(const Expr& x);

struct Separated {
  Algorithm algorithm;
  /// For each func that was added, why.
  std::map<std::string, std::string> reasons;
};

/// Moves reductions into funcs of their own until each definition is one loop over one tuple of streamed
/// axes, holding only short reductions with no others inside them.
Separated separate_reductions(const Algorithm& algorithm);

}  // namespace attnc
