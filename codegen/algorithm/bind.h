#pragma once

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/scalar.h"

namespace attnc {

/// Where a dimension's value is read from: `dim = (input.shape[axis] - rest) / factor`.
struct DimSource {
  std::string dim;
  std::string input;
  size_t axis;
  /// Uses only dimensions that come earlier in the list.
  Expr rest;
  int64_t factor;

  int64_t solve(int64_t extent, const Symbols& known) const {
    return (extent - static_cast<int64_t>(evaluate(rest, known))) / factor;
  }
};

/// A source for each dimension that the inputs' shapes determine.
[[gnu::visibility("default")]] std::vector<DimSource> find_dim_sources(const Algorithm& algorithm);

/// Turns the compile-time dimensions, and those that no input determines, into constants, and simplifies.
/// The dimensions that remain in the result are its run-time ones.
Algorithm bind(const Algorithm& algorithm, const Symbols& symbols);

}  // namespace attnc
