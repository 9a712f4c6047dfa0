#pragma once

#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// Appends the kernels of the plan's stage at `place` to `program`. The main stage's split count is left to
/// the call.
void tile_stage(const Plan& plan, size_t place, Program& program);

/// A kernel of the main stage whose steps do nothing but say where they are. It is not split.
struct TileWalk {
  TileKernel kernel;
  Expr rows;
  /// The positions of a step's rows, along the kernel's row axis, and of its keys, along `key_axis`.
  Expr row;
  Expr key;
  Expr key_axis;
  /// The scalar that each step sets: to 1 if it needs no mask, and otherwise to 0.
  Expr is_whole;
  int64_t tile_rows = 1;
  int64_t tile_keys = 1;
};

/// One for each kernel that the main stage has. `program` gives the buffers.
std::vector<TileWalk> walk_tiles(const Plan& plan, Program program);

}  // namespace attnc
