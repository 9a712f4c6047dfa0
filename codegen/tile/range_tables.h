#pragma once

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// A read that a mask makes for each key, and two reads of a table that it lies between.
struct Bracket {
  Expr read;
  Interval between;
};

/// Whether a stage's mask reads something for each key and not for each row, such as document ids.
bool reads_for_each_key(const Stage& stage);

/// Appends kernels that store the range of each such read over every `step` keys, so that no tile of rows has
/// to find it again. A stage with roles gets the same for every `rows` rows, since its producer can only load
/// scalars.
std::vector<Bracket> tabulate_ranges(const Stage& stage, size_t place, int64_t rows, int64_t step,
                                     Program& program);

}  // namespace attnc
