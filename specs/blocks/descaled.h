#pragma once

#include "attnc/dsl/spec.h"

namespace attnc::specs {

/// The types that `q`, `k` and `v` may have.
DTypes token_types();

/// What multiplies the stored values of fp8 `q`, `k` and `v`: a number for each sequence and key/value head.
class Descales {
 public:
  /// Declares the optional `q_scale`, `k_scale` and `v_scale` over `shape`, if the three have that type. `at`
  /// is where a score's own lie.
  Descales(Spec& s, DType stored, const Exprs& shape, const Exprs& at);

  /// The product of a stored query and key, and a sum of stored values, at their true scale.
  Expr product(const Expr& stored) const { return scaled(scaled(stored, q_), k_); }
  Expr values(const Expr& stored) const { return scaled(stored, v_); }
  /// The type of `out`.
  DType result_type() const { return result_type_; }

 private:
  static Expr scaled(const Expr& e, const Expr& scale) { return scale.defined() ? e * scale : e; }

  DType result_type_;
  Expr q_;
  Expr k_;
  Expr v_;
};

}  // namespace attnc::specs
