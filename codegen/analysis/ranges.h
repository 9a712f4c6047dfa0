#pragma once

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

/// range_of() for many expressions, which works out a large part that they share only once.
class Ranges {
 public:
  Range of(const Expr& e);
  /// That of `a - b`, once the terms that they have in common have cancelled.
  Range of_difference(const Expr& a, const Expr& b);

 private:
  Range work_out(const Expr& e);

  ExprMap<Range> known_;
};

}  // namespace attnc
