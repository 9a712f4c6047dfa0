#pragma once

#include <string>

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/expr.h"

#pragma GCC visibility push(default)

namespace attnc {

/// How an operator is written, in the language and in C-like source alike.
struct Notation {
  std::string_view text;
  /// Higher binds tighter. kAtom marks a function or a leaf.
  int precedence;
};
inline constexpr int kAtom = 8;
inline constexpr int kUnary = 7;
Notation notation(Op op);

std::string_view to_string(Type type);
std::string to_string(const Expr& e);
/// Separated by commas.
std::string to_string(const Exprs& list);
/// In words, as in "from 0 to kv_len". Empty if any value will do.
std::string to_string(const Domain& domain);

/// The dimensions, options, inputs, outputs and requirements.
std::string print_signature(const Algorithm& algorithm);
/// The definitions, with each reduction on a line of its own.
std::string print_definitions(const Algorithm& algorithm);

}  // namespace attnc

#pragma GCC visibility pop
