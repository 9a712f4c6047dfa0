#include "attnc/codegen/scan/form.h"

#include <algorithm>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/ops.h"

namespace attnc::scan {

FuncDecl FormBuilder::gradient_for(const std::string& hint, const Exprs& axes, const Expr& value) {
  ExprMap<Expr> joined;
  ExprMap<Expr> parted;
  Exprs own = axes;
  // A head that was split to match the state's is made whole again, so that the reads at it can be inverted.
  for (size_t n = 0; n + 1 < axes.size(); ++n) {
    const Expr& size = axes[n + 1].extent();
    const Expr position = simplify(axes[n] * size + axes[n + 1]);
    if (!any_node(value, [&](const Expr& e) { return e.same(position); }) || !contains(own, axes[n]))
      continue;
    const Expr whole = unused_axis(axes[n].name() + "_whole", axes[n].extent() * size, {value});
    joined.insert({{position, whole}, {axes[n], whole / size}, {axes[n + 1], whole % size}});
    parted[whole] = position;
    std::ranges::replace_if(own, [&](const Expr& axis) { return axis.same(axes[n]); }, whole);
    own = subtract(own, {axes[n + 1]});
  }
  FuncDecl gradient =
      form_.operands.emplace_back(laid_out(names_.fresh(hint), own, substitute(value, joined), algorithm_));
  for (Expr& index : gradient.indices) index = substitute(index, parted);
  gradient.name = names_.fresh(gradient_name(gradient.name));
  // A sequence's last chunk may load what lies past its end, and drop it.
  gradient.is_padded = std::ranges::any_of(axes, is_ragged);
  return gradient;
}

Expr FormBuilder::gradient_of(const std::string& name) const {
  return Expr::make(Op::Read, Type::Real, func(name).indices, gradient_name(name));
}

}  // namespace attnc::scan
