#pragma once

#include <cstdint>

#include "attnc/runtime/problem.h"

#pragma GCC visibility push(default)

namespace attnc {

enum class Sampling : uint8_t {
  Varied,  ///< for checks: lengths from empty to full, uneven offsets with empty runs and trailing padding
  Full,    ///< for timing: full lengths, evenly spread offsets, and each index of a range once, shuffled
};

/// Random row-major inputs that keep to their declarations and domains. A seed gives the same bits
/// everywhere.
///
/// Floats are close to standard normal, i8 spans its range, and most booleans are true. A softmax over large
/// scores would magnify rounding errors, so some floats are shrunk: those that multiply integers (a
/// quantisation scale, a slope per position), and the operands of scores that are still far above 1.
Tensors sample_inputs(const Problem& problem, Sampling sampling, uint64_t seed = 0);

}  // namespace attnc

#pragma GCC visibility pop
