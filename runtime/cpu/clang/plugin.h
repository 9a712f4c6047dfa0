#pragma once

#include <string>
#include <vector>

/// All that libattnc_clang.so offers. That library alone links Clang and LLVM's code generators, and is
/// opened only when a kernel must be compiled.
///
/// Runs Clang's front end with `flags`, and gives whether it succeeded. `result` gets the object file, or
/// else the diagnostics.
extern "C" [[gnu::visibility("default")]] bool attnc_clang_compile(const std::string& source,
                                                                   const std::vector<std::string>& flags,
                                                                   std::string& result);
