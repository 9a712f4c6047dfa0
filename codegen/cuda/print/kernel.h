#pragma once

#include "attnc/codegen/cuda/block.h"
#include "attnc/codegen/cuda/emit.h"
#include "attnc/codegen/emit/writer.h"

namespace attnc::cuda {

class ThreadPrinter;

/// Blocks that share a kernel's launch, and do something else.
struct Guests {
  /// Statements for the start of the kernel, which they never leave.
  std::string text;
  /// The names that those use.
  NameSet used;
  /// The size of the whole grid.
  Expr blocks;
};

/// A prepared kernel's declarations and statements, to stand inside `depth` braces.
std::string print_body(ThreadPrinter& printer, const BlockKernel& kernel, const Program& program,
                       size_t depth);

/// Writes a prepared kernel as the function `name`.
Launch emit_kernel(Writer& out, const std::string& name, const BlockKernel& kernel, const Program& program,
                   const std::optional<Guests>& guests = {});

}  // namespace attnc::cuda
