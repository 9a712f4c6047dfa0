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
  /// The threads that run it.
  int64_t threads = kernel.threads();
  /// The variables that count a thread's slots down the rows and across the columns.
  std::string row_slot = names.fresh("r");
  std::string column_slot = names.fresh("c");
};

void emit_map(Emitter& emitter, const Map& map);
void emit_copy(Emitter& emitter, const Copy& copy);
void emit_reduction(Emitter& emitter, const Reduce& reduction);
/// A dot for matrix instructions. One that a warpgroup runs is only started.
/// For a map into Layout::Fragments.
void emit_fragments(Emitter& emitter, const Map& map);
/// Whether a map only rounds a warp's whole strips into shared memory, which Hopper does by squares.
bool stores_fragments(const Map& map, const BlockKernel& kernel);
void emit_fragment_stores(Emitter& emitter, const Map& map);
void emit_dot(Emitter& emitter, const Dot& dot);
/// The positions along its first axis that one warpgroup has of a tile in Layout::Squares.
int64_t square_length(const Expr& tile, const BlockKernel& kernel);
/// A map from such a tile to shared memory.
void emit_square_stores(Emitter& emitter, const Map& map);

/// Declares a kernel's rings, and sets their barriers up.
void declare_rings(Writer& out, const BlockKernel& kernel);
void emit_handover(Emitter& emitter, const Handover& handover);
void emit_turn(Emitter& emitter, const Turn& turn);
void emit_bulk_copy(Emitter& emitter, const Copy& copy);

}  // namespace attnc::cuda
