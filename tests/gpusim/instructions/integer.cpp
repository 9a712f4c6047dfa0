// Integer arithmetic.

#include "instructions/elementwise.h"

namespace gpusim {
namespace {

template <class T>
using Doubled =
    std::tuple_element_t<std::countr_zero(sizeof(T)) - 1,
                         std::conditional_t<std::is_signed_v<T>, std::tuple<int32_t, int64_t, __int128_t>,
                                            std::tuple<uint32_t, uint64_t, __uint128_t>>>;

/// An unsigned type, in which arithmetic on T wraps around.
template <class T>
using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <class T>
T high_product(T a, T b) {
  return Doubled<T>(a) * b >> 8 * sizeof(T);
}

template <class T>
Action multiply(Decoder& d, bool adds) {
  using W = Wrapping<T>;
  if (d.accept("lo")) {
    if (adds) return elementwise(d, [](T a, T b, T c) -> T { return W(a) * b + c; });
    return elementwise(d, [](T a, T b) -> T { return W(a) * b; });
  }
  if (d.accept("hi")) {
    if (adds) return elementwise(d, [](T a, T b, T c) -> T { return W(high_product(a, b)) + c; });
    return elementwise(d, [](T a, T b) { return high_product(a, b); });
  }
  if constexpr (sizeof(T) < 8) {
    using D = Doubled<T>;
    d.require({"wide"});
    if (adds) return elementwise(d, [](T a, T b, D c) -> D { return Wrapping<D>(D(a) * b) + c; });
    return elementwise(d, [](T a, T b) -> D { return D(a) * b; });
  }
  d.refuse();
}

/// The host traps on these divisors, for which a GPU just gives a value.
template <class T>
bool is_minus_one(T b) {
  return std::is_signed_v<T> && b == T(-1);
}

template <class T>
Action arithmetic(Decoder& d) {
  using W = Wrapping<T>;
  const std::string_view opcode = d.opcode();
  if (opcode == "add") return elementwise(d, [](T a, T b) -> T { return W(a) + b; });
  if (opcode == "sub") return elementwise(d, [](T a, T b) -> T { return W(a) - b; });
  if (opcode == "mul" || opcode == "mad") return multiply<T>(d, opcode == "mad");
  if (opcode == "min") return elementwise(d, [](T a, T b) { return a < b ? a : b; });
  if (opcode == "max") return elementwise(d, [](T a, T b) { return a < b ? b : a; });
  if (opcode == "div") {
    return elementwise(d, [](T a, T b) -> T {
      return b == 0 ? T(-1) : is_minus_one(b) ? T(-W(a)) : T(a / b);
    });
  }
  if (opcode == "rem") {
    return elementwise(d, [](T a, T b) -> T { return b == 0 ? T(-1) : is_minus_one(b) ? T(0) : T(a % b); });
  }
  if constexpr (std::is_signed_v<T>) {
    if (opcode == "neg") return elementwise(d, [](T a) -> T { return -W(a); });
    if (opcode == "abs") return elementwise(d, [](T a) -> T { return a < 0 ? -W(a) : W(a); });
  }
  d.refuse();
}

/// add.cc, addc, sub.cc, subc, mad.cc and madc, which chain into longer arithmetic.
Action with_carry(Decoder& d, Type type, bool takes_carry, bool gives_carry) {
  const bool subtracts = d.opcode().starts_with("sub"), multiplies = d.opcode().starts_with("mad");
  const int shift = multiplies ? d.require_one({"lo", "hi"}) * type.bits : 0;
  if (shift != 0 && type.kind == Type::Signed) d.refuse("its type");
  const Destination result = d.destination(d.next(), type);
  const Row a = d.input(type), b = multiplies ? d.input(type) : d.symbols().literal(1), c = d.input(type);
  const Row carry_in = takes_carry ? d.symbols().carry() : d.symbols().literal(0);
  const Row carry_out = gives_carry ? d.symbols().carry() : d.symbols().sink();
  const int bits = type.bits;
  return [=](Warp& warp, Mask mask) {
    const Lanes<uint64_t> x = get_bits(warp, a, bits == 64), y = get_bits(warp, b, bits == 64),
                          z = get_bits(warp, c, bits == 64);
    const auto sums = make_lanes([&](int lane) {
      const __uint128_t first = (__uint128_t{x[lane]} * y[lane] >> shift) & (~uint64_t{0} >> (64 - bits));
      const __uint128_t second = __uint128_t{z[lane]} + warp.get<uint32_t>(carry_in, lane);
      return subtracts ? first - second : first + second;
    });
    set_bits(warp, result, mask, make_lanes([&](int lane) { return static_cast<uint64_t>(sums[lane]); }));
    warp.set(carry_out, mask,
             make_lanes([&](int lane) { return static_cast<uint32_t>(sums[lane] >> bits & 1); }));
  };
}

}  // namespace

Action decode_integer(Decoder& d) {
  if (!d.has_integer_type()) return {};
  const Type type = d.type();
  const std::string_view opcode = d.opcode();
  const bool takes_carry = opcode == "addc" || opcode == "subc" || opcode == "madc";
  const bool gives_carry = d.accept("cc");
  if (takes_carry || gives_carry) return with_carry(d, type, takes_carry, gives_carry);
  return with_integer_type(d, type, [&]<class T>(T) { return arithmetic<T>(d); });
}

}  // namespace gpusim
