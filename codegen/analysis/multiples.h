#pragma once

#include "attnc/codegen/tile/ir.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

/// Proves that integer expressions are multiples of constants, from how a kernel sets its scalars.
class Multiples {
 public:
  explicit Multiples(const Block& body);

  bool holds(const Expr& e, int64_t divisor) const;

 private:
  bool holds_for_atom(const Expr& atom, int64_t divisor) const;

  /// For each scalar, values of which it is a whole combination.
  ExprMap<Exprs> parts_;
};

}  // namespace attnc
