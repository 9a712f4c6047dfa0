#pragma once

#include "attnc/codegen/cuda/chores.h"
#include "attnc/codegen/cuda/print/kernel.h"

namespace attnc::cuda {

/// The blocks that do a call's chores, to follow those of a prepared kernel in its launch.
Guests print_chores(const Chores& chores, const BlockKernel& host, const Program& program);

}  // namespace attnc::cuda
