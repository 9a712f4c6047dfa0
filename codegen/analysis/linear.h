#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "attnc/dsl/expr.h"

namespace attnc {

/// An integer expression as a constant plus multiples of atoms: whatever is not a sum or a constant multiple.
struct Linear {
  struct Term {
    Expr atom;
    int64_t factor;
  };

  std::vector<Term> terms;
  int64_t constant = 0;

  static Linear of(const Expr& e);
  Expr to_expr() const;

  /// Removes the terms that satisfy `wanted`, and gives their sum.
  Linear take(const std::function<bool(const Term&)>& wanted);
};

/// How far `e` moves when `axis` moves by one, if that is a constant.
std::optional<int64_t> slope(const Expr& e, const Expr& axis);
/// The same as an expression, such as a stride. Undefined unless it is the same all along the axis.
Expr step_along(const Expr& e, const Expr& axis);

}  // namespace attnc
