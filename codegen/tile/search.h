#pragma once

#include "attnc/codegen/tile/builder.h"

namespace attnc {

/// The positions from `begin` up to `end`.
struct Run {
  Expr begin;
  Expr end;
};

/// Appends a search for the shortest part of `run` that has every value of the scalar `index` at which `test`
/// holds. All the threads of a task share the search, so it is far quicker than a loop that tries each.
/// Where lanes vote, a short run is left as it is, since a loop's filter passes over it as quickly.
Run narrowest_run(TileBuilder& builder, const Run& run, const Expr& index, const Expr& test);

/// The same for a run that is known to be short, and a test that reads no tile.
Run narrowest_short_run(TileBuilder& builder, const Run& run, const Expr& index, const Expr& test);

}  // namespace attnc
