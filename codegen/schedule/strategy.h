#pragma once

#include "attnc/codegen/plan.h"

namespace attnc {

/// The 16-bit type that all of a stage's results end up in, if the machine multiplies it. The order in which
/// a spec declares its outputs has no say.
std::optional<DType> result_type_of(const Stage& stage, const Algorithm& algorithm, const Machine& machine);

/// How a machine computes a stage. It is the only place where lowering's targets differ.
Strategy strategy_for(const Stage& stage, const Algorithm& algorithm, const Machine& machine);

}  // namespace attnc
