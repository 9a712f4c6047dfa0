#pragma once

#include "attnc/codegen/cuda/block.h"
#include "attnc/codegen/cuda/emit.h"
#include "attnc/codegen/emit/writer.h"

namespace attnc::cuda {

/// Writes a prepared kernel as the function `name`.
Launch emit_kernel(Writer& out, const std::string& name, const BlockKernel& kernel, const Program& program);

/// Writes a kernel to run after all the others, if any input has a domain. It raises the status word for a
/// value outside it, and overwrites the outputs of that value's sequence, or all of them if it belongs to no
/// one sequence.
std::optional<Launch> emit_index_check(Writer& out, const std::string& name, const Program& program);

}  // namespace attnc::cuda
