#pragma once

#include "attnc/specs/blocks/scores.h"

namespace attnc::specs {

/// A batch of sequences that are padded to one length: `q`, `k` and `v`, each [batch, heads, length, width],
/// and the optional `kv_lengths`.
struct PaddedBatch {
  explicit PaddedBatch(Spec& s);

  /// Elements at the batch's own axes.
  Expr query() const { return q(b, heads.h, i, heads.d); }
  Expr key() const { return k(b, heads.group(), j, heads.d); }
  Expr value() const { return v(b, heads.group(), j, heads.e); }
  Expr product() const { return sum(heads.d, query() * key()); }

  /// Declares the options of the scores.
  Scores scores(Spec& s, const Expr& scale = {}) const { return {s, heads, i, j, scale}; }

  /// Defines `out`.
  void output(Spec& s, const Expr& result) const;
  /// Defines `out` as the values under these weights, and `lse`.
  void attend(Spec& s, const Softmax& weights) const;

  Axis b;
  Heads heads;
  Axis i;
  Expr kv_len;
  Input q, k, v;
  Axis j;
};

}  // namespace attnc::specs
