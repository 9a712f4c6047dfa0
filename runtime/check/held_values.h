#pragma once

#include "attnc/dsl/algorithm.h"

namespace attnc {

/// The name under which hold_values() reads an input as it was before it moved. No spec can have it.
inline std::string held_name(const std::string& tensor) { return tensor + "__held"; }

/// An algorithm with the same values, whose plain slopes along `input` are the ones that differentiation is
/// meant to give.
///
/// Whatever differentiation takes as a constant is computed from held_name(input): the operand of a
/// stop_gradient(), and the error of a rounding.
Algorithm hold_values(const Algorithm& algorithm, const std::string& input);

}  // namespace attnc
