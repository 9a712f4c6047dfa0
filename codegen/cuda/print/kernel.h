#pragma once

#include "attnc/codegen/cuda/block.h"
#include "attnc/codegen/cuda/emit.h"
#include "attnc/codegen/emit/writer.h"

namespace attnc::cuda {

/// A tile kernel with a block's scalars named, and nothing else decided.
BlockKernel block_of(const TileKernel& kernel);

/// Runs the passes. If the tiles outgrow shared memory it tries fewer stages, then operands that are read in
/// place, and then it refuses.
BlockKernel prepare(const TileKernel& kernel, const Program& program, const Arch& arch);

/// Whether prepare() takes every kernel of a program.
bool fits(const Program& program, const Arch& arch);

struct SharedLayout {
  std::map<std::string, int64_t, std::less<>> offsets;
  int64_t bytes = 0;
};
SharedLayout lay_out_shared(const BlockKernel& kernel);

/// Writes a prepared kernel as the function `name`.
Launch emit_kernel(Writer& out, const std::string& name, const BlockKernel& kernel, const Program& program);

/// Writes a kernel to run after all the others, if any input has a domain. It raises the status word for a
/// value outside it, and overwrites the outputs of that value's sequence, or all of them if it belongs to no
/// one sequence.
std::optional<Launch> emit_index_check(Writer& out, const std::string& name, const Program& program);

}  // namespace attnc::cuda
