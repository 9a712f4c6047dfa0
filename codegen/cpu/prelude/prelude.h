#pragma once

#include <string>

#include "attnc/codegen/cpu/isa.h"

namespace attnc::cpu {

/// The types and helper functions that `code` uses, for this instruction set and real type.
std::string prelude_for(std::string_view code, const Isa& isa, DType real);

}  // namespace attnc::cpu
