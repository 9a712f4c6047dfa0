#include "attnc/codegen/scan/form.h"

#include "attnc/codegen/scan/layout.h"

namespace attnc::scan {

FuncDecl FormBuilder::gradient_for(const std::string& hint, const Exprs& axes, const Expr& value) {
  FuncDecl gradient = form_.operands.emplace_back(laid_out(names_.fresh(hint), axes, value, algorithm_));
  gradient.name = names_.fresh(gradient_name(gradient.name));
  return gradient;
}

Expr FormBuilder::gradient_of(const std::string& name) const {
  return Expr::make(Op::Read, Type::Real, func(name).indices, gradient_name(name));
}

}  // namespace attnc::scan
