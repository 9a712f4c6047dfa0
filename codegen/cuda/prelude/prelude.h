#pragma once

#include "attnc/codegen/cuda/arch.h"

namespace attnc::cuda {

/// The types and device functions that `code` uses.
std::string prelude_for(std::string_view code, const Algorithm& algorithm, const Arch& arch);

}  // namespace attnc::cuda
