#pragma once

#include "attnc/dsl/dtype.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

/// `name` as an identifier in generated code: with an underscore behind it, which no user's name has, if C,
/// C++ or that code has a use for it already.
std::string c_name(const std::string& name);

/// Prints scalar expressions as C-like source. A target derives from it for what it spells differently.
class CPrinter {
 public:
  /// Source text, and how tightly its outermost operator binds.
  struct Code {
    std::string text;
    int precedence = kAtom;

    /// The text, in brackets if it binds less tightly than `context`.
    std::string within(int context) const { return precedence < context ? "(" + text + ")" : text; }
  };

  explicit CPrinter(DType real) : real_(real) {}
  virtual ~CPrinter() = default;

  std::string print(const Expr& e) { return code(e).text; }

 protected:
  virtual Code code(const Expr& e);
  /// A Load, converted to its expression's type.
  virtual Code load(const Expr& e) = 0;
  /// A real function of real operands.
  virtual Code function(const Expr& e) = 0;

  static Code infix(const Expr& e, const Code& a, const Code& b, std::string_view spelling = {});
  static Code choose(const Code& condition, const Code& yes, const Code& no);
  Code call(std::string_view name, const Exprs& arguments);

 private:
  Code constant(const Expr& e) const;

  DType real_;
};

}  // namespace attnc
