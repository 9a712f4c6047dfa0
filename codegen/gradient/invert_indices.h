#pragma once

#include "attnc/codegen/gradient/terms.h"

namespace attnc::gradient {

/// A term that goes to the element `indices` of a tensor. Different positions of the indices' axes reach
/// different elements, so summing over the term's other axes gives a definition.
struct Placed {
  Exprs indices;
  Term term;
  /// Whether an index could not be inverted, so that each element has to search for the positions that reach
  /// it.
  bool searches = false;
};

/// Turns `tensor(indices) += term` from a scatter into a gather.
///
/// | index            | becomes      | because                                          |
/// |------------------|--------------|--------------------------------------------------|
/// | i                | i            |                                                  |
/// | offsets(b) + i   | the same     | runs do not overlap                              |
/// | h * width + e    | the same     | e < width                                        |
/// | h / 4            | h_group      | h = 4 * h_group + h_member, and members are summed |
/// | t + r            | n            | t = n - r, where that is in range                |
/// | table(j)         | n            | the mask gains table(j) == n                     |
Placed invert_indices(Exprs indices, const Exprs& shape, Term term, const Algorithm& algorithm);

}  // namespace attnc::gradient
