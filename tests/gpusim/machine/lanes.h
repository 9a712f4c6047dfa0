#pragma once

#include <bit>

#include "ptx/kernel.h"

namespace gpusim {

constexpr Lanes<Mask> kLaneBits = [] {
  Lanes<Mask> bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = Mask{1} << lane;
  return bits;
}();

template <class Visit>
void for_lanes(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

/// Calls `compute` for every lane, in a loop that the compiler can vectorise.
template <class Compute>
[[gnu::always_inline]] inline auto make_lanes(Compute compute) {
  Lanes<decltype(compute(0))> result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = compute(lane);
  return result;
}

}  // namespace gpusim
