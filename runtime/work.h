#pragma once

#include "attnc/runtime/problem.h"

#pragma GCC visibility push(default)

namespace attnc {

/// What a call must do, whatever its schedule.
struct Work {
  /// Two for each multiply-add of each distinct contraction, at visible positions only, and one for each
  /// operation of a scan on an element of its state.
  double flops = 0;
  /// The size of the inputs and outputs.
  double bytes = 0;
};

/// Counts from the algorithm, and from the lengths and masks among `inputs`, which must keep to their
/// domains. A mask over more than 2^18 positions is sampled on a jittered grid; all else is exact.
Work count_work(const Problem& problem, const Tensors& inputs);

}  // namespace attnc

#pragma GCC visibility pop
