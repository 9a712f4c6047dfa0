#pragma once

#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// Appends the kernels of the plan's stage at `place` to `program`. The main stage's split count is left to
/// the call.
void tile_stage(const Plan& plan, size_t place, Program& program);

}  // namespace attnc
