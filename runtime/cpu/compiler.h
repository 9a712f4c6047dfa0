#pragma once

#include <string>

#include "attnc/runtime/cpu/host.h"
#include "attnc/runtime/recipe.h"

namespace attnc::cpu {

/// Says how to compile header-free C++17 for `cpu`, which has the architecture of the host.
Recipe recipe_for(std::string source, const HostCpu& cpu);

/// Runs Clang in this process and returns an object file. The first call loads Clang and LLVM. Threads may
/// compile side by side.
///
/// Throws an Error that holds Clang's diagnostics if the source is wrong.
std::string compile(const Recipe& recipe);

}  // namespace attnc::cpu
