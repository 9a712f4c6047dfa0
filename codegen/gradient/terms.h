#pragma once

#include "attnc/dsl/algorithm.h"

namespace attnc::gradient {

/// A part of a gradient that has not been summed yet: `value`, at each position of `axes` where `mask` holds.
struct Term {
  /// Each comes after those that its extent uses.
  Exprs axes;
  Expr value;
  Expr mask = true;

  /// The value, or zero where the mask fails.
  Expr masked() const;
};

bool has_reduction(const Expr& e);

/// Whether summing a term over `axis` is cheapest innermost, around just the factors that use it.
bool is_inner(const Expr& axis, const Term& term, const Algorithm& algorithm);

/// Sums a term over all but the `kept` axes, in the shape of the contractions that tile well.
///
/// Short axes go innermost, around just the factors that use them, unless a reduction would then be computed
/// for each of their positions. So `p(j) * dy(e) * v(j, e)` becomes `p(j) * sum(e, dy(e) * v(j, e))`. The
/// other sums take the mask, with the last long axis innermost.
Term sum_to(const Term& term, const Exprs& kept, const Algorithm& algorithm);

/// The sum of terms that have the same axes. What their masks share stays a mask.
Term add_terms(const std::vector<Term>& terms);

}  // namespace attnc::gradient
