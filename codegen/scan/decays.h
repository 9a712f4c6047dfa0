#pragma once

#include "attnc/dsl/algorithm.h"

namespace attnc::scan {

/// Whether `x` is never negative, and has no slope wherever it is zero. Its logarithm can then stand for it
/// in both passes. That holds of an exponential, of one less a sigmoid, and of an input with a positive
/// domain.
bool is_decay(const Expr& x, const Algorithm& algorithm);

}  // namespace attnc::scan
