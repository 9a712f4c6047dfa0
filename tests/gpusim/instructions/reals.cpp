#include "instructions/reals.h"

namespace gpusim {

Minifloat format_of(Type type) {
  if (type.kind == Type::E4M3) return {4, 3, false};
  if (type.kind == Type::E5M2) return {5, 2, true};
  return type.kind == Type::BFloat ? kBFloat : kHalf;
}

Lanes<double> get_reals(const Warp& warp, Row row, Type type, int element) {
  if (type == kF64) return warp.get<double>(row);
  if (type == kF32) return make_lanes([&](int lane) { return double{warp.get<float>(row, lane)}; });
  const Minifloat format = format_of(type);
  const Lanes<float> values = make_lanes(
      [&](int lane) { return format.decode(warp.get<uint32_t>(row, lane) >> element * type.bits); });
  return make_lanes([&](int lane) { return double{values[lane]}; });
}

Lanes<uint32_t> narrow_reals(const Lanes<double>& values, Type type, int rounding, bool stays_finite) {
  const Minifloat format = format_of(type);
  const int32_t lowest = 1023 + 1 - format.bias(), largest = format.largest(),
                infinity = largest + !stays_finite;
  const int32_t above = rounding == FE_TOWARDZERO || rounding == FE_DOWNWARD ? largest : infinity;
  const int32_t below = rounding == FE_TOWARDZERO || rounding == FE_UPWARD ? largest : infinity;
  return make_lanes([&](int lane) {
    const double x = values[lane];
    const auto high = static_cast<int32_t>(std::bit_cast<uint64_t>(x) >> 32);
    const int32_t field = high >> 20 & 0x7ff, exponent = std::max(field, lowest);
    // This brings the last place of the result to 1. A mantissa that rounds up carries into the exponent.
    const auto scale = std::bit_cast<double>(uint64_t(2046 + format.mantissa_bits - exponent) << 52);
    const double places = std::abs(std::rint(x * scale));
    int32_t bits =
        ((exponent - lowest) << format.mantissa_bits) + static_cast<int32_t>(places < 1e6 ? places : 0);
    bits = std::min(bits, field == 0x7ff ? infinity : high < 0 ? below : above);
    return std::isnan(x) ? format.nan() : bits | (high < 0 ? format.sign() : 0);
  });
}

int decode_rounding(Decoder& decoder) {
  return kRoundingModes[decoder.accept_one({"rn", "rz", "rm", "rp"}).value_or(0)];
}

Action with_rounding(int rounding, Action action) {
  if (rounding == FE_TONEAREST) return action;
  return [rounding, action = std::move(action)](Warp& warp, Mask mask) {
    std::fesetround(rounding);
    action(warp, mask);
    std::fesetround(FE_TONEAREST);
  };
}

}  // namespace gpusim
