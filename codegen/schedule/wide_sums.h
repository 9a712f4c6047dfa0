#pragma once

#include "attnc/codegen/stage.h"

namespace attnc {

/// The columns that a step adds to, for each row.
int64_t summed_columns(const Stage& stage);

/// Gives a stage of its own to each store of a backward stage that adds to more columns than this. The scores
/// are then computed once more, but each row's sums fit the registers of one warp, as a warpgroup's dots
/// need.
void separate_sums(Pipeline& pipeline, int64_t most_columns);

/// Does the same for one sum that is too wide, by sharing its columns out among tasks.
void tile_wide_sum(Stage& stage, int64_t most_columns);

}  // namespace attnc
