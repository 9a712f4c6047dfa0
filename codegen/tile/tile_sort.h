#pragma once

#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// Appends the four kernels of a stable counting sort.
///
/// The positions are cut into chunks. Each chunk counts its keys, the counts become each chunk's place in
/// each key's list, and the lengths of the lists become their starts. Then the chunks go through their
/// positions again, and put each where its key's counter says. The result does not depend on the chunks.
void tile_sort(const Plan& plan, size_t place, Program& program);

}  // namespace attnc
