#pragma once

#include <optional>

#include "attnc/codegen/gradient/terms.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::gradient {

/// `tensor(indices) += term`, on its way from a scatter to a definition.
///
/// It is a definition once no index is tangled. Different positions of the indices' axes then reach different
/// elements, so all that is left is to sum over the term's other axes.
///
/// | index          | becomes  | because                                            |
/// |----------------|----------|----------------------------------------------------|
/// | i              | i        |                                                    |
/// | offsets(b) + i | the same | runs do not overlap                                |
/// | h * width + e  | the same | e < width                                          |
/// | h / 4          | h_group  | h = 4 * h_group + h_member, and members are summed |
/// | t + r          | n        | t = n - r, where that is in range                  |
struct Placed {
  const Algorithm* algorithm;
  Exprs shape;
  Exprs indices;
  Term term;

  /// The axes whose positions follow from the element that is reached.
  Exprs pinned() const;
  /// The places of the indices that have other axes than those.
  std::vector<size_t> tangled() const;
  /// The axes that the term is to be summed over if the indices stay as they are.
  Exprs unused_axes() const { return subtract(term.axes, free_axes(indices)); }

  /// An axis that the term does not have yet.
  Expr new_axis(const std::string& name, const Expr& extent) const;
  /// Changes the term and the indices alike.
  void substitute(const ExprMap<Expr>& values);
  /// Puts `others` in the place of `axis`, which is `value` from now on. `known` has shortcuts for its uses.
  void replace(const Expr& axis, const Exprs& others, const Expr& value, ExprMap<Expr> known = {});
  /// Splits `axis` into groups of `size`. Gives the axis of the groups, and that of their members.
  Exprs factor(const Expr& axis, const Expr& size, const Expr& groups = {});

  /// Factors the axes that the indices divide by compile-time sizes. Gives the members of each new group.
  ExprMap<Expr> factor_divisions();
  /// Solves each tangled index that is affine in one of its axes for that axis.
  void solve();
  /// Has each element try every position: the mask gains `index == n`.
  void search();
};

}  // namespace attnc::gradient
