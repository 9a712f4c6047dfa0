#pragma once

#include "attnc/codegen/stage.h"
#include "attnc/codegen/tile/builder.h"

namespace attnc {

/// Builds the body of a scan's task: load the state, step it, and store what follows from it.
///
/// `positions` places every axis of the stage but the time, which goes in chunks of `chunk` steps. What a
/// step needs that does not depend on the state, such as a normalised key, is computed for a whole chunk
/// first.
void tile_scan(const Stage& stage, const ExprMap<Expr>& positions, int64_t chunk, TileBuilder& builder);

}  // namespace attnc
