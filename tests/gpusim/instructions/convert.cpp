// Conversions between types of numbers.

#include "instructions/reals.h"

namespace gpusim {
namespace {

Lanes<uint64_t> get_integers(const Warp& warp, Row row, Type type) {
  return extend(get_bits(warp, row, type.bits == 64), type);
}

std::pair<__int128_t, __int128_t> range_of(Type type) {
  const __int128_t size = __int128_t{1} << type.bits, lowest = type.kind == Type::Signed ? -size / 2 : 0;
  return {lowest, lowest + size - 1};
}

Action integer_to_integer(Decoder& d, Type to, Type from) {
  const Destination result = d.destination(d.next(), to);
  const Row source = d.input(from);
  const bool saturates = d.accept("sat");
  return [=](Warp& warp, Mask mask) {
    Lanes<uint64_t> values = get_integers(warp, source, from);
    if (saturates) {
      const auto [lowest, highest] = range_of(to);
      for (uint64_t& value : values) {
        const __int128_t exact = from.kind == Type::Signed ? __int128_t{static_cast<int64_t>(value)} : value;
        value = std::clamp(exact, lowest, highest);
      }
    }
    set_bits(warp, result, mask, extend(values, to));
  };
}

/// A conversion from or to a real type. It runs with the host in its rounding mode.
struct Conversion {
  Type to, from;
  int rounding;
  bool to_whole_number, flushes, saturates, rectifies, stays_finite;
  Destination result;
  /// For each element of the result, the lowest first.
  std::array<Row, 2> sources;

  /// Rounds an integer only once, to the precision of the result.
  template <class Integer>
  Lanes<double> from_integers(const Lanes<uint64_t>& bits) const {
    if (to == kF32)
      return make_lanes([&](int lane) -> double { return static_cast<float>(Integer(bits[lane])); });
    return make_lanes([&](int lane) { return static_cast<double>(Integer(bits[lane])); });
  }

  Lanes<double> get(const Warp& warp, int element) const {
    Lanes<double> values;
    if (from.is_real()) {
      values = get_reals(warp, sources[element], from, from.count == 2 ? element : 0);
    } else {
      const Lanes<uint64_t> bits = get_integers(warp, sources[0], from);
      values = from.kind == Type::Signed ? from_integers<int64_t>(bits) : from_integers<uint64_t>(bits);
    }
    const auto apply = [&](auto function) {
      values = make_lanes([&](int lane) { return function(values[lane]); });
    };
    if (flushes && from == kF32) apply([](double x) -> double { return flush(x); });
    if (to_whole_number) apply([](double x) { return std::rint(x); });
    if (saturates && to.is_real()) apply([](double x) { return saturate(x); });
    if (rectifies) apply([](double x) { return x <= 0 ? 0 : x; });
    return values;
  }

  Lanes<uint64_t> to_integers(const Lanes<double>& values) const {
    const std::pair range = range_of(to);
    const auto lowest = static_cast<double>(range.first), beyond = static_cast<double>(range.second + 1);
    const uint64_t for_nan = from == kF64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
    return make_lanes([&](int lane) -> uint64_t {
      const double x = values[lane];
      if (std::isnan(x)) return for_nan;
      if (x <= lowest || x >= beyond) return x <= lowest ? range.first : range.second;
      return x < 0 ? static_cast<uint64_t>(static_cast<int64_t>(x)) : static_cast<uint64_t>(x);
    });
  }

  void operator()(Warp& warp, Mask mask) const {
    const Lanes<double> values = get(warp, 0);
    if (to.is_integer()) return set_bits(warp, result, mask, extend(to_integers(values), to));
    if (to == kF64) return warp.set(result.row, mask, values);
    if (to == kF32) {
      Lanes<float> rounded = make_lanes([&](int lane) { return static_cast<float>(values[lane]); });
      finish_floats(rounded, flushes, false);
      return warp.set(result.row, mask, rounded);
    }
    Lanes<uint32_t> bits = narrow_reals(values, to, rounding, stays_finite);
    if (to.count == 2) {
      const Lanes<uint32_t> upper = narrow_reals(get(warp, 1), to, rounding, stays_finite);
      for (int lane = 0; lane < kLanes; ++lane) bits[lane] |= upper[lane] << to.bits;
    }
    warp.set(result.row, mask, bits);
  }
};

}  // namespace

Action decode_convert(Decoder& d) {
  if (d.opcode() != "cvt") return {};
  const Type to = d.type(), from = d.type();
  if (to.is_integer() && from.is_integer()) return integer_to_integer(d, to, from);
  const std::optional<int> whole = d.accept_one({"rni", "rzi", "rmi", "rpi"});
  const int rounding = whole ? kRoundingModes[*whole] : decode_rounding(d);
  Conversion conversion{to,
                        from,
                        rounding,
                        whole.has_value(),
                        d.accept("ftz"),
                        d.accept("sat"),
                        d.accept("relu"),
                        d.accept("satfinite"),
                        d.destination(d.next(), to)};
  conversion.sources.fill(d.input(from));
  if (to.count > from.count) conversion.sources[0] = d.input(from);
  return with_rounding(rounding, conversion);
}

}  // namespace gpusim
