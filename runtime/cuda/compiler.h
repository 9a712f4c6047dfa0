#pragma once

#include <string>
#include <string_view>

#include "attnc/codegen/cuda/arch.h"
#include "attnc/runtime/recipe.h"

namespace attnc::cuda {

/// What NVRTC makes of one source file.
struct Binary {
  /// Empty for a GPU that is newer than NVRTC.
  std::string cubin;
  std::string ptx;
  /// The compiler's remarks, with each kernel's registers and spills.
  std::string log;

  /// Reads what compile() returns.
  explicit Binary(std::string_view bytes);
};

/// Opens NVRTC, or throws an Error that says how to get one whose code the driver loads. No function here
/// needs a driver.
void require_compiler();

/// `arch`, less any instructions that the NVRTC at hand is too old to assemble for it.
Arch as_compilable(Arch arch);

/// Says how to compile header-free CUDA C++17 for `arch`.
Recipe recipe_for(std::string source, const Arch& arch);

/// Runs NVRTC. Threads may compile side by side. Throws an Error with the diagnostics if the source is wrong.
std::string compile(const Recipe& recipe);

}  // namespace attnc::cuda
