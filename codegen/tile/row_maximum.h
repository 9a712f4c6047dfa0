#pragma once

#include <memory>

#include "attnc/codegen/tile/builder.h"

namespace attnc {

/// How a streamed softmax keeps the number that it subtracts from a row's scores.
///
/// The base class keeps the row maximum itself. With Strategy::trails_maximum, a derived one spares most
/// steps their rescaling, and restores the same state when the stream ends.
class RowMaximum {
 public:
  /// What a step or a merge makes of a softmax: the factor for the sums so far, and the weight of what comes
  /// in.
  struct Rescaling {
    Expr keep;
    Expr weight;
  };

  /// Declares and clears the state, for rows along `axes`.
  static std::unique_ptr<RowMaximum> make(TileBuilder& builder, const Exprs& axes);

  RowMaximum(TileBuilder& builder, const Exprs& axes);
  virtual ~RowMaximum() = default;

  const Expr& tile() const { return tile_; }
  /// Moves the maximum up to `raised`, which is at least `incoming`.
  Rescaling raise(const Expr& raised, const Expr& incoming);

  /// A tile over `axes` for a step's scores, in the form that take_in() wants.
  virtual Expr score_tile(const Expr& score, const Exprs& axes);
  virtual Rescaling take_in(const Expr& scores, const Expr& over);
  /// Follows the last step, and gives a factor that the row's sums still lack.
  virtual Expr end_stream() { return 1.0; }

 protected:
  TileBuilder& builder_;
  /// Where a maximum starts. A finite value keeps -inf - -inf out of the exponentials.
  double lowest_;
  Expr tile_;
};

}  // namespace attnc
