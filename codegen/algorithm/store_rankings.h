#pragma once

#include "attnc/dsl/algorithm.h"

namespace attnc {

/// Gives each top_k() a func that lists its positions, and has its users read that. So a ranking is made
/// once, and a backward pass follows the very positions that the forward pass chose.
Algorithm store_rankings(Algorithm algorithm);

}  // namespace attnc
