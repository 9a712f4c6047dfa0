#pragma once

#include "attnc/codegen/cuda/print/thread_printer.h"

/// Writes the statements of a prepared kernel as one thread's share of them.
namespace attnc::cuda {

/// What every statement is written with.
struct Emitter {
  Writer& out;
  ThreadPrinter& printer;
  const Program& program;
  const BlockKernel& kernel;
  Names names;
  /// The variables that count a thread's slots down the rows and across the columns.
  std::string row_slot = names.fresh("r");
  std::string column_slot = names.fresh("c");
};

void emit_map(Emitter& emitter, const Assign& map);
void emit_reduction(Emitter& emitter, const Assign& reduction);
/// A dot for matrix instructions. One that a warpgroup runs is only started.
void emit_dot(Emitter& emitter, const Assign& dot);

}  // namespace attnc::cuda
