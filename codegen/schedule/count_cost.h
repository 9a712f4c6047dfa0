#pragma once

#include "attnc/codegen/cost.h"
#include "attnc/codegen/cuda/arch.h"
#include "attnc/codegen/plan.h"

namespace attnc {

/// Counts what a plan costs on a GPU if there is an `arch`, and otherwise on the CPU.
///
/// `written` is the spec's own algorithm, bound, which says what the maths needs. `sizes` has the problem's
/// dimensions and parameters.
Cost count_cost(const Plan& plan, const Algorithm& written, const Symbols& sizes, const cuda::Arch* arch);

}  // namespace attnc
