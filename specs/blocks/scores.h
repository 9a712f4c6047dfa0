#pragma once

#include "attnc/dsl/spec.h"
#include "attnc/specs/blocks/heads.h"

namespace attnc::specs {

/// The options and inputs that softmax attention specs share: `scale`, `causal`, `q_offset`, `window_left`,
/// `window_right`, `softcap`, `alibi_slopes` and `sinks`.
class Scores {
 public:
  /// Declares the options for one sequence whose queries run along `i` and keys along `j`.
  Scores(Spec& s, Heads heads, Axis i, Axis j);

  /// The first and last key that the options let `query` see, whether or not it exists.
  Expr first_key(const Expr& query) const;
  Expr last_key(const Expr& query) const;

  /// Declares the inputs, and gives the softmax of the products of `query` and `key`, which run along `d`.
  /// An undefined `bias` is none.
  Softmax attend(Spec& s, const Expr& query, const Expr& key, const Expr& bias = {},
                 const Expr& mask = true) const;

 private:
  Heads heads_;
  Axis i_;
  Axis j_;
  Expr scale_;
  Expr q_offset_;
  bool causal_;
  std::optional<Expr> left_;
  std::optional<Expr> right_;
  std::optional<Expr> softcap_;
};

/// Declares `dropout` and `seed`, and gives `weight` with its share dropped and the rest scaled up.
Expr with_dropout(Spec& s, const Expr& weight, const Exprs& position);

}  // namespace attnc::specs
