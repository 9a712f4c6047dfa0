#pragma once

#include "attnc/codegen/cpu/isa.h"
#include "attnc/codegen/tile.h"

namespace attnc::cpu {

/// A program, and the shapes that it is for.
struct Case {
  Program program;
  /// A condition on the run-time dimensions. The last case serves whatever is left, so its own is ignored.
  Expr when = true;
};

/// C++ source for the kernel `name`, with the functions that c_header() declares. It includes nothing.
///
/// The cases share one signature, and those that differ only in their split counts share their code.
std::string emit(const std::string& name, const std::vector<Case>& cases, const Isa& isa);

}  // namespace attnc::cpu
