#pragma once

#include "attnc/codegen/tile/ir.h"

/// The passes that take a tile kernel to one whose every statement is a plain loop nest over vectors.
namespace attnc::cpu {

/// Makes the rows the innermost axis of every tile, in a kernel that has them along the lanes.
void lay_out_tiles(TileKernel& kernel);

/// Where each step lies within one page or block, finds that page from the step's start. It is then looked up
/// once, and the rows in it are a fixed stride apart.
void align_steps(TileKernel& kernel);

/// Gives each dot a form, by setting its `lanes`, and copies the operands that the form cannot read in place.
///
/// With the lanes along a kept axis, a dot is a sum of outer products: one operand is loaded as vectors and
/// the other is broadcast. With the lanes along the reduced axis, both are loaded as vectors, and the lanes
/// are summed at the end.
void prepare_dots(TileKernel& kernel, const Program& program);

/// Has the dots in each streamed loop ask for the rows of tensors that are read next. Hardware prefetchers
/// lose track of strided and gathered rows, and stop at each page of memory.
void add_prefetches(TileKernel& kernel, const Program& program);

/// Picks the lanes of every other statement, flattens tensor reads, and gives each subexpression that has
/// fewer axes than its statement a tile of its own, so that it is computed once.
void vectorize(TileKernel& kernel, const Program& program);

}  // namespace attnc::cpu
