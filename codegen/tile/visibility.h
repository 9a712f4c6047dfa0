#pragma once

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/tile/ir.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

/// The part of a streamed axis that a tile of rows can see.
struct Reach {
  Expr begin;
  Expr end;
  /// The terms of the mask that these bounds do not capture.
  Expr rest;
};

/// A condition that holds if a mask is true anywhere in a tile, and one that holds only if it is true
/// throughout.
struct Coverage {
  Expr some;
  Expr all;
};

/// Tests masks over whole tiles, by interval arithmetic.
///
/// A test costs a few scalar operations, and a look at each distinct element that the mask reads. For
/// `table(i / 128, j / 128)` that is one load. Where the elements are many, as a tile's document ids are, it
/// takes a pass over them, which is appended to `passes`.
class TileTests {
 public:
  TileTests(TileKernel& kernel, const Program& program) : kernel_(kernel), program_(program) {}

  /// Records that a scalar is a multiple of `factor`, which tells whether a tile can straddle two blocks.
  void align(const Expr& scalar, int64_t factor) { factors_[scalar] = factor; }
  /// The largest number that is known to divide `e`, or 0 if it is 0.
  int64_t factor_of(const Expr& e) const;
  /// Records that `read` lies between two integer reads that have fewer distinct elements.
  void bracket(const Expr& read, const Interval& between) { brackets_[read] = between; }

  /// Turns the terms of `mask` that are affine in the streamed `axis` into loop bounds.
  ///
  /// For `j <= i` and rows 128 to 191, the loop ends at 192. The bounds are exact, never rounded to a step,
  /// so positions that no row sees at either end are never read.
  Reach reach(const Expr& mask, const Expr& axis, Block& passes);
  /// Only the `unbounded` terms of the mask can hide a whole tile.
  Coverage coverage(const Expr& mask, const Expr& unbounded, Block& passes);
  /// The one value that an integer has throughout a tile. Undefined if it may have more.
  Expr only_value(const Expr& e) const;
  /// Takes a tile's axes out of the quotients and remainders in which they cannot carry. With `n0` a multiple
  /// of 64 and `n` below 64, `table((n0 + n) / 128)` is one look-up, and `(n0 + n) % 128` is affine.
  Expr without_carries(const Expr& root) const;

 private:
  class Intervals;

  std::optional<int64_t> span_of(const Expr& e) const;

  TileKernel& kernel_;
  const Program& program_;
  ExprMap<int64_t> factors_;
  ExprMap<Interval> brackets_;
  /// What earlier tests have found out about reads. Their passes must still be in scope.
  ExprMap<Interval> loaded_;
};

/// `read` at the first position of each axis along which its tensor is broadcast.
Expr without_broadcasts(const Expr& read, const Program& program);

}  // namespace attnc
