#pragma once

#include <cstddef>

#include "attnc/dsl/algorithm.h"

#pragma GCC visibility push(default)

/// How large a spec may be, in any front end. kMaxExpressionDepth is beside the expressions.
namespace attnc {

/// Of each of the dimensions, parameters, inputs, funcs and requirements.
inline constexpr size_t kMaxSpecDeclarations = 256;
/// The distinct nodes of all its expressions.
inline constexpr size_t kMaxSpecNodes = 16384;
/// An expression's nodes, counting a shared one at each use.
inline constexpr size_t kMaxExpressionSize = size_t{1} << 20;

/// Refuses an algorithm that is past one of them.
void check_limits(const Algorithm& algorithm);

}  // namespace attnc

#pragma GCC visibility pop
