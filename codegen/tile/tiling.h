#pragma once

#include <optional>

#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/range_tables.h"
#include "attnc/codegen/tile/slabs.h"
#include "attnc/codegen/tile/windows.h"

namespace attnc {

/// One way to run a stage, for the sequences that satisfy `applies`.
struct Tiling {
  size_t stage;
  std::string name;
  Lanes lanes;
  int64_t rows;
  int64_t step;
  int64_t warps;
  Expr applies = true;
  /// A limit on the rows of those sequences, if there is one.
  Expr most_rows;
  /// Undefined if the stream is not split.
  Expr splits;
  /// Whether one task takes all the tiles of rows.
  bool is_serial = false;
  /// The image that the mask sees in the rows and the keys, if any, and whether tiles of rows are patches of
  /// it.
  ImageSides image;
  bool has_patches = false;
  /// What the mask reads for each key, where its range over each step is in a table.
  std::vector<Bracket> brackets;
  /// Set if `splits` is a total that the sequences share.
  struct Sharing {
    Expr sequence;
    /// The rows that one place holds, a sequence's tiles of them, and the places of all.
    int64_t rows;
    Expr tiles;
    Expr places;
    /// Whether the tasks are the places themselves, as they are before the merge.
    bool is_grid = true;
  };
  std::optional<Sharing> sharing;
  /// Set if a launch takes one slab.
  std::optional<Slabs> slabs;
};

/// The ways in which a stage runs: one, or with mixed lanes, one for many rows and one for few.
std::vector<Tiling> tilings_of(const Plan& plan, size_t place, Program& program);

/// Whether a step is a rectangle of rows and keys.
bool tiles_scores(const Stage& stage, const Tiling& tiling);

/// Makes a tiling's split count a total, of which each position of the other task axes has an equal part.
void share_splits(Tiling& tiling, const Stage& stage, const Algorithm& algorithm);

}  // namespace attnc
