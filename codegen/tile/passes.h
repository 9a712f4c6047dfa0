#pragma once

#include "attnc/codegen/tile/ir.h"

/// Clean-ups on the tile IR. They let the passes that build it put each statement where it is first needed.
namespace attnc {

/// Turns a division by what many elements share into a product with its reciprocal, except under to_int(),
/// where 41 * (1 / 41) would round down to 0.
void invert_divisors(TileKernel& kernel);

/// Moves each statement that gives the same result on every trip of a loop to just before that loop.
void hoist_invariants(TileKernel& kernel, const Program& program);

/// Where all of a step's work stands under a condition, makes the scalar terms of that the loop's filter. A
/// target can then find the next step early, and start its copies. A term that is the same at every step
/// empties the range instead.
void filter_steps(TileKernel& kernel);

/// Lets a map overwrite the tile that it reads, if nothing reads that again, so a step touches less memory.
void reuse_tiles(TileKernel& kernel);

/// Removes the scalars and tiles that nothing reads.
void remove_unused(TileKernel& kernel, const Program& program);

}  // namespace attnc
