#pragma once

#include "attnc/dsl/expr.h"

/// The derivatives of pointwise expressions.
namespace attnc::gradient {

/// If `e` is the lse of a softmax, that softmax. Its derivative is far simpler than those of its two parts.
Expr softmax_of_lse(const Expr& e);

/// The reals that `e` is a pointwise function of: reads, reductions, and what is taken from a softmax. Those
/// that only decide a condition or an integer are left out.
Exprs leaves_of(const Expr& e);

/// The derivative of `e` by one of its leaves. A branch that is not taken adds nothing, not even NaN.
Expr partial(const Expr& e, const Expr& leaf);

}  // namespace attnc::gradient
