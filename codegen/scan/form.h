#pragma once

#include <map>
#include <string>
#include <vector>

#include "attnc/codegen/scan/groups.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {

/// What takes the place of an isolated group: funcs that define its readouts and finals, and those that take
/// their gradients back to the expressions that the group reads.
///
/// The gradient of a func X is read from, or left in, `grad_X`, which is laid out as X is.
struct Form {
  std::vector<FuncDecl> funcs;
  /// A func for each of those expressions. It only stands for the expression, which `funcs` hold themselves.
  std::vector<FuncDecl> operands;
};

/// Helps to fill a Form.
class FormBuilder {
 public:
  FormBuilder(const Group& group, const Algorithm& algorithm, Names& names)
      : group_(group), algorithm_(algorithm), names_(names) {}

  Form finish() && { return std::move(form_); }

 protected:
  const FuncDecl& func(const std::string& name) const { return *algorithm_.find_func(name); }

  FuncDecl define(FuncDecl made) {
    made.is_backward = is_backward_;
    return form_.funcs.emplace_back(std::move(made));
  }

  /// Makes `value` an operand over `axes`, and gives the func for its gradient, which is yet to be defined.
  FuncDecl gradient_for(const std::string& hint, const Exprs& axes, const Expr& value);

  /// The gradient that a readout or a final is given, at its own indices.
  Expr gradient_of(const std::string& name) const;

  const Group& group_;
  const Algorithm& algorithm_;
  Names& names_;
  /// Whether the funcs that are defined next belong to the backward pass.
  bool is_backward_ = false;

 private:
  Form form_;
};

}  // namespace attnc::scan
