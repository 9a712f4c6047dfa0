#pragma once

#include <optional>

#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/emit/writer.h"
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

  /// An integer's text can stand beside a comparison or in a sum, as in a loop's head.
  std::string print(const Expr& e) {
    return code(e).within(e.type() == Type::Int ? notation(Op::Add).precedence : 0);
  }
  /// Gives a variable to each subexpression that `root` uses more than once, until the next call.
  void share(const Expr& root, Writer& out, Names& names);

 protected:
  virtual Code code(const Expr& e);
  /// A Load, converted to its expression's type.
  virtual Code load(const Expr& e) = 0;
  /// A real function of real operands.
  virtual Code function(const Expr& e) = 0;

  /// The type of a variable that holds a real or a condition.
  virtual std::string_view value_type(const Expr& e) const {
    return e.type() == Type::Real ? "real" : "bool";
  }

  /// An expression that is too long or too deep to write in one piece, as a lambda that names its parts and
  /// is called at once. Nothing for any other. Each override of code() must ask this before it descends.
  std::optional<Code> in_parts(const Expr& e);

  bool is_shared(const Expr& e) const { return shared_.contains(e); }
  /// An element that is stored as `dtype`, converted to `type`.
  Code from_element(const std::string& element, DType dtype, Type type) const;

  static Code infix(const Expr& e, const Code& a, const Code& b, std::string_view spelling = {});
  static Code choose(const Code& condition, const Code& yes, const Code& no);
  Code call(std::string_view name, const Exprs& arguments);

 private:
  Code constant(const Expr& e) const;

  DType real_;
  ExprMap<std::string> shared_;
  /// The nodes whose parts have their names already.
  ExprSet divided_;
};

}  // namespace attnc
