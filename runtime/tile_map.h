#pragma once

#include "attnc/codegen/plan.h"
#include "attnc/runtime/problem.h"

#pragma GCC visibility push(default)

namespace attnc {

/// The tiles of scores that the first task of a plan's main stage computes. It skips the rest.
struct TileMap {
  struct Tile {
    /// Its rows are [top, bottom), and its keys [left, right).
    int64_t top, bottom, left, right;
    /// Whether it is known to be all visible, so that the mask is not evaluated.
    bool is_whole;
  };

  /// The names of the axes. The heads of a group are rows too.
  std::string row_axes;
  std::string key_axis;
  int64_t rows = 0;
  int64_t keys = 0;
  int64_t tile_rows = 1;
  int64_t tile_keys = 1;
  std::vector<Tile> tiles;
};

/// Runs the kernel's own tests of visibility, as if its stream were not split. Refuses a stage that streams
/// no tiles.
TileMap map_tiles(const Plan& plan, const Problem& problem, const Tensors& inputs);

}  // namespace attnc

#pragma GCC visibility pop
