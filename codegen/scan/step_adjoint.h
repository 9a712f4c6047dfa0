#pragma once

#include <utility>
#include <vector>

#include "attnc/codegen/scan/groups.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {

/// Reverse-mode differentiation of one step of a group, as expressions. Nothing is stored, so it can all run
/// inside a loop.
struct StepAdjoint {
  /// For each scan, the gradient of the state before the step, at the scan's own axes.
  Exprs states;
  /// Each largest expression that does not read the states and is smaller than they are, with its gradient.
  std::vector<std::pair<Expr, Expr>> operands;
};

/// `given` holds the gradient of each scan's state after the step, and then that of each readout. The
/// gradients of operands are left unsummed along the axes `apart`.
StepAdjoint adjoint_of_step(const Group& group, const Exprs& given, const Exprs& apart,
                            const Algorithm& algorithm);

}  // namespace attnc::scan
