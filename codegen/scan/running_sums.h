#pragma once

#include "attnc/dsl/algorithm.h"

namespace attnc {

/// Turns each long sum whose limit moves, while its terms do not, into a read of a scan. So `cumsum` takes
/// linear time however it is spelt, and so does its gradient, which is such a sum from the other end.
Algorithm scan_running_sums(Algorithm algorithm);

}  // namespace attnc
