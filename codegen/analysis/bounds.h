#pragma once

#include <functional>
#include <optional>

#include "attnc/dsl/algorithm.h"

namespace attnc {

/// Inclusive limits, as expressions. An undefined end is unbounded. For a condition, `low` says that it must
/// hold and `high` that it may.
struct Interval {
  Expr low;
  Expr high;
};

/// Gives the interval of a node outright, or nothing to have it worked out from the node's operands.
using Scope = std::function<std::optional<Interval>(const Expr&)>;

/// Interval arithmetic on an integer expression or a condition.
Interval bounds(const Expr& e, const Scope& scope);

/// Limits on an integer expression in terms of dimensions alone, from its axes' extents and its inputs'
/// domains.
///
/// For `offsets(b) + i` with `i < offsets(b + 1) - offsets(b)`, the axis goes first, so that `offsets(b)`
/// cancels, and then the domain of `offsets` gives `total - 1`.
Interval limits(const Expr& e, const Algorithm& algorithm);

/// The largest that an axis's extent can be. Refuses one that no domain limits.
Expr longest(const Expr& axis, const Algorithm& algorithm);

/// Runs that lie end to end: the one at `axis` begins at `start`, and all of them end by `total`.
struct PackedRuns {
  Expr axis;
  Expr start;
  Expr total;
};

/// The runs whose length is `count`, if that is a multiple of the difference between neighbouring offsets.
std::optional<PackedRuns> packed_runs(const Expr& count, const Algorithm& algorithm);

}  // namespace attnc
