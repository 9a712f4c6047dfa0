#pragma once

#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// Turns scheduled stages into verified tile kernels, ready for a target.
///
/// The whole way from a spec is bind(), fuse(), make_plan(), lower(), and then a target's emit().
Program lower(const Plan& plan);

}  // namespace attnc
