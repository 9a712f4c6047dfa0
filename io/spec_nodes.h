#pragma once

#include <map>
#include <optional>

#include "attnc/dsl/spec.h"
#include "attnc/io/json_fields.h"

namespace attnc {

/// Builds the expressions of a JSON spec through the language's own functions, which check them.
class SpecNodes {
 public:
  using Value = json_fields::Value;
  using Reader = std::function<Expr(const Exprs&)>;

  /// Refuses a list whose nodes use later ones, or pass a limit.
  static void check_sizes(const Value& nodes);

  /// The list must have passed that check.
  explicit SpecNodes(const Value& nodes) : nodes_(nodes), built_(nodes.size()) {}

  /// A name may be used once it is declared.
  void declare(const Expr& symbol) { symbols_.emplace(symbol.name(), symbol); }
  void declare(const std::string& tensor, Reader read) { tensors_.emplace(tensor, std::move(read)); }
  void declare_type(const std::string& input, DType dtype) { types_.emplace(input, dtype); }

  /// What a field of `object` refers to.
  Expr one(const Value& object, const std::string& field);
  Exprs list(const Value& object, const std::string& field);

  static Axis as_axis(const Expr& e);
  /// A number, or "inf", "-inf" or "nan".
  static double as_real(const Value& value);

 private:
  Expr at(const Value& place);
  Expr build(const Value& node, const Exprs& args) const;

  const Value& nodes_;
  Exprs built_;
  std::map<std::string, Expr> symbols_;
  std::map<std::string, Reader> tensors_;
  std::map<std::string, DType> types_;
};

}  // namespace attnc
