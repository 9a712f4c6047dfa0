#pragma once

#include "attnc/codegen/tile/builder.h"

namespace attnc {

/// The running state of a top_k(): each row's k best values so far and their positions, in no order.
///
/// A step takes rounds. In each, every row moves its best remaining candidate into the place of its worst
/// entry, if it is better. Few candidates beat the k-th best, so most steps need few rounds or none. No
/// statement moves an element along an axis, so on a GPU the state stays in registers.
class Ranking {
 public:
  /// Declares and clears the state of a TopK reduction.
  Ranking(TileBuilder& builder, const Expr& node);

  const Expr& values() const { return values_; }
  const Expr& positions() const { return positions_; }

  /// A tile of the values of one step along `over`, which is -inf where they are hidden by `where`.
  Expr candidates(const Expr& value, const Expr& where, const Expr& over);
  /// Takes in a tile of candidates, which it uses up. Their positions must lie after all the earlier ones.
  void take_in(const Expr& candidates, const Expr& position);
  /// Gives the positions in order of rank.
  Expr finish();

 private:
  struct Best {
    Expr value;
    Expr position;
  };

  Best remove_best(const Expr& candidates, const Expr& position);
  /// Reduces `value` until only the axes in `kept` are left.
  Expr fold(const std::string& hint, Op op, const Expr& value, const Exprs& kept);
  Expr sum_in_turn(const Expr& sum);

  TileBuilder& builder_;
  /// The axis of ranks, or 0 if there is one rank.
  Expr rank_;
  Expr count_;
  Exprs rows_;
  Expr values_;
  Expr positions_;
  /// The lowest of each row's values, which a candidate must beat.
  Expr worst_;
};

}  // namespace attnc
