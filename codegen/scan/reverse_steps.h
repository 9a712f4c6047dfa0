#pragma once

#include "attnc/codegen/scan/form.h"

namespace attnc::scan {

/// Any group of scans with its gradients, a step at a time.
///
/// The forward pass keeps a checkpoint at the start of each segment of steps. The backward pass is one loop,
/// from the last segment to the first. While it takes the gradient back through one segment, it replays the
/// one before from its checkpoint, and each replayed state goes to the slot of a ring that has just been
/// read:
///
///     turn               0 1 2   3 4 5   6 7 8
///     step replayed      3 4 5   0 1 2
///     step taken back            5 4 3   2 1 0
///     slot               0 1 2   2 1 0   0 1 2
Form steps_with_gradients(const Group& group, const Algorithm& algorithm, Names& names);

}  // namespace attnc::scan
