#pragma once

#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// Throws if a name is used before it is set, a read has the wrong rank, an axis is free where it may not be,
/// or a statement is not of its kind's form. `given` are the scalars that the target provides.
void verify(const TileKernel& kernel, const Program& program, NameSet given = {});

/// The same for each kernel, and that none reads a buffer before one has written it.
void verify(const Program& program);

}  // namespace attnc
