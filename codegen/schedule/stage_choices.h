#pragma once

#include "attnc/codegen/plan.h"

namespace attnc {

/// Of the tensors that a stage writes, the one that users know best: its first output, if it has any.
std::string name_of(const Stage& stage, const Algorithm& algorithm);

/// Refuses a pin that names no stage, unless it may be for the other pass of a training step.
void check_stage_names(const Schedule& pinned, const Pipeline& pipeline);

}  // namespace attnc
