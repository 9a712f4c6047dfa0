#pragma once

#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// Appends the kernels of one scheduled stage to `program`.
///
/// That is one kernel, or a partial one and a merge if the stream is split, and for Lanes::Mixed both of
/// those beside a kernel for the sequences with many rows. With `runtime_splits`, the count is
/// Program::splits and not a constant.
void tile_stage(const Stage& stage, const Machine& machine, bool runtime_splits, Program& program);

}  // namespace attnc
