#pragma once

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/stage.h"
#include "attnc/codegen/tile/builder.h"
#include "attnc/codegen/tile/ranking.h"
#include "attnc/codegen/tile/row_maximum.h"

namespace attnc {

/// The running state of a stage's streamed reductions.
///
/// A sum or a maximum has one tile. A softmax has its row maximum so far and its row sum of exp(score -
/// maximum), and the sums that it weighs are kept on that same scale. Whenever the maximum grows they all
/// shrink by one factor, which is also how two states merge. The sink and the division come once, at the end.
class Accumulators {
 public:
  /// Declares and clears the state. `reductions` are in the tile's coordinates, with their own axes still
  /// bound.
  Accumulators(TileBuilder& builder, const Exprs& reductions, std::vector<SideSum> side_sums);

  /// The tiles that make up the state.
  Exprs tiles() const;
  /// The terms that are in every reduction's mask. A step where they fail can be skipped.
  Expr common_mask() const;

  /// Whether a step in which every weight is zero leaves out the weighted sums.
  bool skips_zero_weights() const;

  /// Takes in one step along `over`, or one position if that is undefined. `at` gives each streamed axis's
  /// position, and `unmasked` is a condition under which the common mask holds for the whole step.
  void step(const ExprMap<Expr>& at, const Expr& over, const Expr& unmasked);
  /// Follows the last step.
  void end_stream();
  /// Makes tiles() a state that another can take in.
  void settle();
  /// Takes in another state, given for each of tiles(), or with `over` one for each position of that axis.
  void merge(const ExprMap<Expr>& other, const Expr& over = {});
  /// Gives the value of each sum, maximum and softmax statistic.
  ExprMap<Expr> finish();

 private:
  struct Entry {
    Expr node;
    Reduction reduction;
    /// The sum or maximum. For a softmax, the row sum.
    Expr total;
    /// Null unless it is a softmax.
    std::unique_ptr<RowMaximum> maximum;
    /// A factor that the sums which it weighs still lack when the stream ends. finish() has it join the
    /// division.
    Expr owed = 1.0;
    /// Null unless it is a top_k(), whose `total` is then its positions.
    std::unique_ptr<Ranking> ranking;
  };

  struct Rescaling : RowMaximum::Rescaling {
    /// False if the weights are known to be all zero.
    Expr matters = true;
  };

  void step_weighted(const Entry& entry, const ExprMap<Expr>& at, const Expr& over, const Rescaling& scale);
  Rescaling add_weights(const Entry& entry, Rescaling scale, const Expr& over);
  void step_plain(const ExprMap<Expr>& at, const Expr& over, const Expr& unmasked);

  TileBuilder& builder_;
  std::vector<Entry> entries_;
  std::vector<SideSum> side_sums_;
};

}  // namespace attnc
