#pragma once

#include "attnc/codegen/cpu/isa.h"
#include "attnc/codegen/emit/dispatch.h"

namespace attnc::cpu {

/// C++ source for the kernel `name`, with the functions that c_header() declares. It includes nothing.
///
/// The cases share one signature, and those that differ only in their split counts share their code.
std::string emit(const std::string& name, const std::vector<Case>& cases, const Isa& isa);

}  // namespace attnc::cpu
