#pragma once

#include <memory>

#include "attnc/codegen/cuda/emit.h"
#include "attnc/runtime/executable.h"

namespace attnc::cuda {

/// Compiles a program's kernels. Their launches are worked out on the host, at each call, from shapes alone.
///
/// With no workspace, a run that needs one allocates and frees it in the order of its stream.
std::unique_ptr<const Executable> make_executable(const Program& program, const Arch& arch);
/// The same for kernels that have been written already.
std::unique_ptr<const Executable> make_executable(const Program& program, const DeviceCode& code,
                                                  const Arch& arch);

}  // namespace attnc::cuda
