#pragma once

#include "attnc/codegen/stage.h"
#include "attnc/codegen/tile/builder.h"

namespace attnc {

/// The task axis of the sequences among which a stage can share out its splits: the only one that the length
/// of its stream and its count of rows depend on. Undefined if there is none.
Expr sequence_of_stream(const Stage& stage, const Algorithm& algorithm);

/// Shares a number of splits among a batch's sequences by their lengths, which only the device can read.
///
/// Each tile of a sequence's rows gets the same number of splits, at least one, and each such split has a
/// place in the grid and in the workspace. With 6 splits for the lengths 1000, 4000 and 50, and one tile
/// each:
///
///     place      0   1 2 3 4   5   6 7 8
///     sequence   0   1 1 1 1   2   none
///
/// Every task works this out for itself, so no task waits for another.
class Shares {
 public:
  /// `tiles` counts a sequence's tiles of rows, and `total` the splits. It appends a statement to the
  /// builder.
  Shares(TileBuilder& builder, Expr sequence, const Expr& length, Expr tiles, const Expr& total);

  /// The splits of each tile of the sequence at `position`, and the first of its places.
  Expr splits(const Expr& position) const;
  Expr first_place(const Expr& position) const;
  /// The position of the sequence that has a place, or the count of sequences if none has.
  Expr sequence_at(const Expr& place) const;

 private:
  Expr at(const Expr& position, const Expr& e) const;

  Expr sequence_;
  /// The symbol that the sums over sequences bind.
  Expr run_;
  Expr tiles_;
  Expr splits_;
};

}  // namespace attnc
