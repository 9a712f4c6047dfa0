#pragma once

#include "attnc/dsl/spec.h"

namespace attnc::specs {

/// The compile-time axes of grouped-head attention.
struct Heads {
  Axis h;  ///< query heads
  Axis g;  ///< key and value heads
  Axis d;  ///< key width
  Axis e;  ///< value width

  /// Declares `heads`, `kv_heads`, `key_dim` and `value_dim`. With `single`, there is one head and no
  /// dimension for it.
  static Heads declare(Spec& s, bool single = false);
  /// The same, where the example of `value_dim` is a function of `key_dim`, and not just that.
  static Heads declare(Spec& s, bool single, const std::function<Expr(const Expr&)>& usual_value_dim);

  /// The key and value head that query head `h` reads.
  Expr group() const { return h / (h.extent() / g.extent()); }
  Expr usual_scale() const { return 1.0 / sqrt(max(d.extent(), 1)); }
};

}  // namespace attnc::specs
