#pragma once

#include <optional>
#include <string>

#include "attnc/dsl/spec.h"

namespace attnc::specs {

/// A batch of sequences, each of which carries states from call to call.
///
/// With the input `offsets`, tensors of tokens have one row, in which the sequences lie end to end. With
/// `slots`, each state is a pool, in which a sequence updates its own slot.
class RecurrentBatch {
 public:
  /// The extents of the batch and time axes of tensors of tokens. They come first, since the spec's first
  /// input must be one of those.
  struct Extents {
    /// Declares `batch` and `q_len`.
    static Extents declare(Spec& s);

    Axis b;
    Expr length;
    Expr rows;
  };

  /// Declares the optional `offsets` and `slots`.
  RecurrentBatch(Spec& s, const Extents& extents);
  /// A batch that has neither.
  RecurrentBatch(const Axis& b, const Axis& t);

  /// The indices of the present token along those two axes.
  Expr row() const { return is_packed ? Expr(0) : Expr(b); }
  Expr token() const { return t.packed(); }
  /// Where a packed sequence starts.
  Expr start() const { return t.packed()[0]; }

  /// Declares the input `name`, which has `axes` for each sequence. It may be absent unless it is a pool.
  std::optional<Input> state(Spec& s, const std::string& name, Exprs axes,
                             const InputTraits& traits = {}) const;
  /// The present sequence's place in such an input.
  Expr place() const { return slot_.defined() ? slot_ : Expr(b); }
  /// Defines the output that replaces it, as `value`.
  void keep(Spec& s, const std::string& name, const std::optional<Input>& state, DType dtype, Exprs axes,
            const Expr& value) const;

  Extents extents;
  bool is_packed;
  Axis b;
  Axis t;

 private:
  Expr pool_size_;
  Expr slot_;
};

}  // namespace attnc::specs
