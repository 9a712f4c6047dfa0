#pragma once

#include <cmath>
#include <tuple>
#include <utility>

#include "machine/warp.h"
#include "ptx/decoder.h"

namespace gpusim {

inline void do_nothing(Warp&, Mask) {}

/// An instruction in which each lane computes one register from a few others.
struct Elementwise {
  void (*run)(const Elementwise&, Warp&, Mask);
  Row result;
  std::array<Row, 4> inputs;
  /// .ftz and .sat
  bool flushes, saturates;

  void operator()(Warp& warp, Mask mask) const { run(*this, warp, mask); }
};

inline float flush(float x) { return std::abs(x) < 0x1p-126F ? std::copysign(0.0F, x) : x; }

template <class T>
T saturate(T x) {
  return x > 0 ? (x < 1 ? x : 1) : 0;
}

/// Reads a register, and applies .ftz.
template <class T>
Lanes<T> get_input(const Warp& warp, Row row, bool flushes) {
  Lanes<T> values = warp.get<T>(row);
  if constexpr (std::is_same_v<T, float>) {
    if (flushes) values = make_lanes([&](int lane) { return flush(values[lane]); });
  }
  return values;
}

/// Applies .ftz and .sat, and gives NaNs the bits that a GPU gives them.
inline void finish_floats(Lanes<float>& values, bool flushes, bool saturates) {
  if (flushes) values = make_lanes([&](int lane) { return flush(values[lane]); });
  if (saturates) values = make_lanes([&](int lane) { return saturate(values[lane]); });
  for (float& value : values) value = std::isnan(value) ? std::bit_cast<float>(0x7fffffff) : value;
}

template <class Compute, class Result, class... Inputs, size_t... Index>
Action make_elementwise(Decoder& decoder, Result (Compute::*)(Inputs...) const,
                        std::index_sequence<Index...>) {
  const auto run = [](const Elementwise& self, Warp& warp, Mask mask) {
    const auto compute = [](const Lanes<Inputs>&... inputs) {
      return make_lanes([&](int lane) { return Compute()(inputs[lane]...); });
    };
    Lanes<Result> results = compute(get_input<Inputs>(warp, self.inputs[Index], self.flushes)...);
    if constexpr (std::is_same_v<Result, float>) finish_floats(results, self.flushes, self.saturates);
    warp.set(self.result, mask, results);
  };
  constexpr bool kIsFloat = std::is_same_v<Result, float>;
  return Elementwise{run,
                     decoder.output({Type::Bits, 8 * sizeof(Result)}),
                     {decoder.input({Type::Bits, 8 * sizeof(Inputs)})...},
                     kIsFloat && decoder.accept("ftz"),
                     kIsFloat && decoder.accept("sat")};
}

template <class Compute, class Result, class... Inputs>
Action make_elementwise(Decoder& decoder, Result (Compute::*call)(Inputs...) const) {
  return make_elementwise(decoder, call, std::index_sequence_for<Inputs...>());
}

/// Takes operands to match the signature of a lambda that captures nothing. The lambda also runs for inactive
/// lanes, so it must be safe on any bits.
template <class Compute>
Action elementwise(Decoder& decoder, Compute) {
  return make_elementwise(decoder, &Compute::operator());
}

/// Calls `visit` with a zero of the C++ type that matches an integer type.
template <class Visit>
Action with_integer_type(const Decoder& decoder, Type type, Visit visit) {
  const bool is_signed = type.kind == Type::Signed;
  if (type.is_integer() && type.bits == 16) return is_signed ? visit(int16_t()) : visit(uint16_t());
  if (type.is_integer() && type.bits == 32) return is_signed ? visit(int32_t()) : visit(uint32_t());
  if (type.is_integer() && type.bits == 64) return is_signed ? visit(int64_t()) : visit(uint64_t());
  decoder.refuse("its type");
}

/// The same, where only the width matters.
template <class Visit>
Action with_bits_type(const Decoder& decoder, Type type, Visit visit) {
  if (type.bytes() == 2) return visit(uint16_t());
  if (type.bytes() == 4) return visit(uint32_t());
  if (type.bytes() == 8) return visit(uint64_t());
  decoder.refuse("its type");
}

/// Cuts values to the width of a type, then extends them as its sign says.
inline Lanes<uint64_t> extend(const Lanes<uint64_t>& values, Type type) {
  const uint64_t kept = ~uint64_t{0} >> (64 - 8 * type.bytes());
  const uint64_t sign = type.kind == Type::Signed ? kept / 2 + 1 : 0;
  return make_lanes([&](int lane) { return ((values[lane] & kept) ^ sign) - sign; });
}

inline Lanes<uint64_t> get_bits(const Warp& warp, Row row, bool is_wide) {
  if (is_wide) return warp.get<uint64_t>(row);
  return make_lanes([&](int lane) { return uint64_t{warp.get<uint32_t>(row, lane)}; });
}

inline void set_bits(Warp& warp, Destination destination, Mask mask, const Lanes<uint64_t>& values) {
  if (destination.is_wide) return warp.set(destination.row, mask, values);
  warp.set(destination.row, mask, make_lanes([&](int lane) { return static_cast<uint32_t>(values[lane]); }));
}

inline uint64_t get_address(const Warp& warp, const Address& address, int lane) {
  if (address.is_wide) return warp.get<uint64_t>(address.base, lane) + address.offset;
  return static_cast<uint32_t>(warp.get<uint32_t>(address.base, lane) + address.offset);
}

inline Lanes<uint64_t> get_addresses(const Warp& warp, const Address& address) {
  const Lanes<uint64_t> bases = get_bits(warp, address.base, address.is_wide);
  const uint64_t kept = address.is_wide ? ~uint64_t{0} : ~uint32_t{0};
  return make_lanes([&](int lane) { return (bases[lane] + address.offset) & kept; });
}

}  // namespace gpusim
