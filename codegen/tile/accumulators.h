#pragma once

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/stage.h"
#include "attnc/codegen/tile/builder.h"

namespace attnc {

/// The running state of a stage's streamed reductions.
///
/// A sum or a maximum has one tile. A softmax has its largest score so far and its sum of exp(score -
/// largest), and the sums that it weighs are kept on that same scale. Whenever the largest score grows they
/// all shrink by one factor, which is also how two states merge. The sink and the division come once, at the
/// end.
class Accumulators {
 public:
  /// Declares and clears the state. `reductions` are in the tile's coordinates, with their own axes still
  /// bound.
  Accumulators(TileBuilder& builder, const Exprs& reductions, std::vector<SideSum> side_sums, DType real);

  /// The tiles that make up the state.
  Exprs tiles() const;
  /// The terms that are in every reduction's mask. A step where they fail can be skipped.
  Expr common_mask() const;

  /// Whether a step in which every weight is zero leaves out the weighted sums.
  bool skips_weightless_steps() const;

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
    /// The sum or maximum. For a softmax, the sum of exponentials.
    Expr total;
    /// For a softmax, the largest score.
    Expr peak;
    /// For 16-bit results on a GPU, the stream keeps its sums in units of fused_decay(score, peak, scale).
    /// Scores and peak lack that positive scale, which costs nothing inside the exponential, and the peak
    /// trails the `highest` score until that is well above it, so few steps rescale. end_stream() restores
    /// the usual state.
    Expr highest;
    Expr deferred_scale;
    /// A factor that the sums which it weighs still lack after that. finish() has it join the division.
    Expr owed = 1.0;
  };

  /// What one step or merge makes of a softmax: the factor for the state so far, and the weight of what comes
  /// in.
  struct Rescaling {
    Expr keep;
    Expr weight;
    /// False if the weights are known to be all zero.
    Expr matters = true;
  };

  Expr score_tile(Entry& entry, const Expr& score, const Exprs& axes);
  Expr next_peak(const Entry& entry, const Expr& score, const Expr& over);
  Rescaling raise_peak(const Entry& entry, const Expr& new_peak, const Expr& incoming);
  void step_weighted(const Entry& entry, const ExprMap<Expr>& at, const Expr& over, const Rescaling& scale);
  Rescaling add_weights(const Entry& entry, Rescaling scale, const Expr& over);
  void step_plain(const ExprMap<Expr>& at, const Expr& over, const Expr& unmasked);

  TileBuilder& builder_;
  /// Where peaks start. A finite value keeps -inf - -inf out of the exponentials.
  double lowest_;
  std::vector<Entry> entries_;
  std::vector<SideSum> side_sums_;
};

}  // namespace attnc
