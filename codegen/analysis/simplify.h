#pragma once

#include "attnc/dsl/expr.h"

namespace attnc {

/// An integer symbol that is known not to be negative: a dimension, a loop index or a count.
Expr natural(std::string name);

/// Constant limits on an integer expression. Either may be infinite.
struct Range {
  double low;
  double high;
};
Range range_of(const Expr& e);

/// Folds constants, and puts integer sums in a form where equal terms cancel.
///
/// Real arithmetic is never reordered, and `x * 0` and `x - x` stay, because masks make infinities.
Expr simplify(const Expr& e);

/// The product or conjunction of a list, which may be empty.
Expr product_of(const Exprs& factors, Type type);
Expr all_of(const Exprs& conditions);

}  // namespace attnc
