#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/tensor.h"

namespace attnc {

/// Says which entries of an input with Domain::slots() must differ, lest an element be written twice.
struct DistinctSlots {
  std::string input;
  /// The input's axes along which entries may be equal, since the store tells them apart in another index:
  /// the first in `cache(b, slots(b, t), d)`.
  std::vector<size_t> apart;

  /// The places of two entries that name one element, among those at which `is_used` holds, if it is given.
  std::optional<std::pair<Shape, Shape>> find_repeat(
      const Tensor& slots, const std::function<bool(const Shape&)>& is_used = {}) const;
};

/// One for each different way in which the algorithm writes through such an input.
std::vector<DistinctSlots> distinct_slots(const Algorithm& algorithm);

}  // namespace attnc
