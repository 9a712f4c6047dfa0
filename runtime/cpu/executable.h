#pragma once

#include <memory>

#include "attnc/runtime/executable.h"

namespace attnc::cpu {

/// Compiles a kernel, which is then called through the same convention as one made ahead of time.
///
/// With no workspace, a run borrows one that the calling thread keeps between calls.
std::unique_ptr<const Executable> make_executable(const std::string& source, std::string_view entry,
                                                  int64_t splits);

/// The threads that a call uses if it is not told how many.
int default_threads();

/// Refuses if this attnc was built without LLVM.
void require_compiler();

}  // namespace attnc::cpu
