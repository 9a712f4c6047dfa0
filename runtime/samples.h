#pragma once

#include <cstdint>

#include "attnc/runtime/problem.h"

namespace attnc {

enum class Sampling : uint8_t {
  Varied,  ///< for checks: lengths from empty to full, uneven offsets with empty runs and trailing padding
  Full,    ///< for timing: full lengths, evenly spread offsets, and each index of a range once, shuffled
};

/// Random row-major inputs that keep to their declarations and domains. A seed gives the same bits
/// everywhere.
///
/// Floats are close to standard normal, i8 spans its range, and most booleans are true. A float input that
/// multiplies integers, such as a quantisation scale or a slope per position, is shrunk until the products
/// are near 1: a softmax over huge scores would magnify rounding errors.
Tensors sample_inputs(const Problem& problem, Sampling sampling, uint64_t seed = 0);

}  // namespace attnc
