#pragma once

#include "attnc/dsl/spec.h"
#include "attnc/specs/blocks/heads.h"

namespace attnc::specs {

/// The queries or the keys of one sequence.
struct Positions {
  /// An axis that runs over all of them, in order.
  Positions(const Axis& whole) : Positions(whole, whole, whole.extent()) {}
  Positions(Axis along, Expr position, Expr length)
      : axis(std::move(along)), at(std::move(position)), count(std::move(length)) {}

  Axis axis;
  /// The position in the sequence that the axis stands for, and the sequence's length.
  Expr at;
  Expr count;
};

/// The options and inputs that attention specs share: `scale`, `causal`, `q_offset`, `window_left`,
/// `window_right`, `softcap` and `alibi_slopes`.
class Scores {
 public:
  /// Declares them. Unless `scale` gives another default, it is one over the root of the key width.
  Scores(Spec& s, Heads heads, Positions queries, Positions keys, const Expr& scale = {});

  bool is_causal() const { return causal_; }
  /// What is added to a query's position to give its place among the keys.
  const Expr& q_offset() const { return q_offset_; }
  /// The first and last key that the options let `query` see, whether or not it exists.
  Expr first_key(const Expr& query) const;
  Expr last_key(const Expr& query) const;

  /// Scales and caps the product of a query and a key, then adds `bias`, if that is defined, and ALiBi.
  Expr score(const Expr& product, const Expr& bias = {}) const;
  /// Whether `mask` and the options let the query see the key.
  Expr visible(const Expr& mask = true) const;

  /// Declares the optional `sinks`, and gives the softmax of `scores` over the visible keys.
  Softmax normalise(Spec& s, const Expr& scores, const Expr& mask = true) const;
  /// The same for the scores of `query` and `key`, which run along the key width.
  Softmax attend(Spec& s, const Expr& query, const Expr& key, const Expr& bias = {},
                 const Expr& mask = true) const;

 private:
  Heads heads_;
  Positions i_;
  Positions j_;
  Expr scale_;
  Expr q_offset_;
  bool causal_;
  std::optional<Expr> left_;
  std::optional<Expr> right_;
  std::optional<Expr> softcap_;
  std::optional<Input> slopes_;
};

/// Declares `dropout` and `seed`, and gives `weight` with its share dropped and the rest scaled up.
///
/// The optional input `dropout_seed` is added to `seed`. A captured CUDA graph reads it anew at each replay.
Expr with_dropout(Spec& s, const Expr& weight, const Exprs& position);

}  // namespace attnc::specs
