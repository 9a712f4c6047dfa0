#pragma once

#include <cfenv>

#include "instructions/elementwise.h"

namespace gpusim {

/// A format of real numbers that is narrower than f32.
struct Minifloat {
  int exponent_bits, mantissa_bits;
  bool has_infinity;

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr uint32_t sign() const { return 1U << (exponent_bits + mantissa_bits); }
  constexpr uint32_t nan() const { return sign() - 1; }
  constexpr uint32_t largest() const { return has_infinity ? sign() - (1U << mantissa_bits) - 1 : nan() - 1; }

  /// Ignores the bits above the sign.
  [[gnu::always_inline]] float decode(uint32_t bits) const {
    const uint32_t magnitude = bits & nan();
    const uint32_t shifted = magnitude << (23 - mantissa_bits), rebias = (127 - bias()) << 23;
    // A subnormal number is read with the smallest normal exponent, and then loses its implicit one.
    const uint32_t smallest = rebias + (1 << 23);
    const float subnormal = std::bit_cast<float>(shifted + smallest) - std::bit_cast<float>(smallest);
    uint32_t result = magnitude >> mantissa_bits == 0 ? std::bit_cast<uint32_t>(subnormal) : shifted + rebias;
    result = magnitude > largest() ? shifted | 0x7f800000 : result;
    return std::bit_cast<float>(result | (bits & sign()) << (31 - exponent_bits - mantissa_bits));
  }
};

constexpr Minifloat kHalf{5, 10, true};
constexpr Minifloat kBFloat{8, 7, true};

Minifloat format_of(Type type);

/// One element of each lane's register, of any real type, exactly.
Lanes<double> get_reals(const Warp& warp, Row row, Type type, int element = 0);

/// Rounds to a type that is narrower than f32, in the host's rounding mode, which `rounding` repeats.
Lanes<uint32_t> narrow_reals(const Lanes<double>& values, Type type, int rounding, bool stays_finite);

/// The host's names for .rn, .rz, .rm and .rp.
constexpr std::array<int, 4> kRoundingModes = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

int decode_rounding(Decoder& decoder);

/// Runs an action with the host in a rounding mode.
Action with_rounding(int rounding, Action action);

}  // namespace gpusim
