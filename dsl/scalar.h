#pragma once

#include <map>
#include <span>
#include <string>

#include "attnc/dsl/expr.h"

#pragma GCC visibility push(default)

/// What the operators mean, on single numbers. Integers and booleans are held exactly as doubles.
namespace attnc {

/// The values of dimensions and parameters.
using Symbols = std::map<std::string, double, std::less<>>;

/// Whether `op` is a function of its operands' values alone.
bool is_pointwise(Op op);

/// The value of the pointwise node `e`, given those of its operands.
double apply_op(const Expr& e, std::span<const double> operands);

/// The value of an expression made of constants, symbols and pointwise operators.
double evaluate(const Expr& e, const Symbols& symbols);

/// For a logarithm whose operand would overflow or vanish, as that of a sigmoid does, the same function as a
/// softplus. Undefined for any other node.
Expr as_softplus(const Expr& e);

}  // namespace attnc

#pragma GCC visibility pop
