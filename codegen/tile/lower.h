#pragma once

#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// Turns scheduled stages into tile kernels, which no pass has yet cleaned up.
Program tile_stages(const Plan& plan);

}  // namespace attnc
