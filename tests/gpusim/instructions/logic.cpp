// Logic, shifts and bit fields.

#include "instructions/elementwise.h"

namespace gpusim {
namespace {

using Word = uint32_t;

template <class T>
constexpr Word kBits = 8 * sizeof(T);

uint64_t low_bits(Word count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

template <class T>
T shift_right(T a, Word count) {
  if (std::is_unsigned_v<T> && count >= kBits<T>) return 0;
  return a >> std::min(count, kBits<T> - 1);
}

template <class T>
T extract_field(T a, Word position, Word length) {
  const uint64_t field = shift_right(a, position & 0xff), kept = low_bits(length & 0xff);
  const bool is_negative = std::is_signed_v<T> && (field & kept & ~(kept >> 1)) != 0;
  return is_negative ? field | ~kept : field & kept;
}

template <class T>
T insert_field(T field, T base, Word position, Word length) {
  position &= 0xff;
  if (position >= kBits<T>) return base;
  const uint64_t replaced = low_bits(length & 0xff) << position;
  return (base & ~replaced) | (uint64_t{field} << position & replaced);
}

template <class T>
T reverse_bits(T a) {
  T result = 0;
  for (Word bit = 0; bit < kBits<T>; ++bit) result = result << 1 | (a >> bit & 1);
  return result;
}

Word permute_bytes(Word a, Word b, Word selectors) {
  Word result = 0;
  for (int i = 0; i < 4; ++i) {
    const Word selector = selectors >> 4 * i, byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

Word look_up_bits(Word a, Word b, Word c, Word table) {
  Word result = 0;
  for (int i = 0; i < 8; ++i)
    result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) & -(table >> i & 1);
  return result;
}

template <bool Left, bool Clamps>
Action funnel_shift(Decoder& d) {
  return elementwise(d, [](Word low, Word high, Word count) -> Word {
    count = Clamps ? std::min(count, 32U) : count % 32;
    return (uint64_t{high} << 32 | low) >> (Left ? 32 - count : count);
  });
}

Action on_words(Decoder& d) {
  d.require({"b32"});
  if (d.opcode() == "prmt")
    return elementwise(d, [](Word a, Word b, Word c) { return permute_bytes(a, b, c); });
  if (d.opcode() == "lop3") {
    return elementwise(d, [](Word a, Word b, Word c, Word table) { return look_up_bits(a, b, c, table); });
  }
  const bool left = d.require_one({"r", "l"}), clamps = d.require_one({"wrap", "clamp"});
  if (left) return clamps ? funnel_shift<true, true>(d) : funnel_shift<true, false>(d);
  return clamps ? funnel_shift<false, true>(d) : funnel_shift<false, false>(d);
}

template <class T>
Action on_bits(Decoder& d) {
  const std::string_view opcode = d.opcode();
  if (opcode == "and") return elementwise(d, [](T a, T b) -> T { return a & b; });
  if (opcode == "or") return elementwise(d, [](T a, T b) -> T { return a | b; });
  if (opcode == "xor") return elementwise(d, [](T a, T b) -> T { return a ^ b; });
  if (opcode == "not") return elementwise(d, [](T a) -> T { return ~a; });
  if (opcode == "shl") return elementwise(d, [](T a, Word n) -> T { return n < kBits<T> ? a << n : 0; });
  if constexpr (sizeof(T) >= 4) {
    if (opcode == "popc") return elementwise(d, [](T a) -> Word { return std::popcount(a); });
    if (opcode == "clz") return elementwise(d, [](T a) -> Word { return std::countl_zero(a); });
    if (opcode == "brev") return elementwise(d, [](T a) { return reverse_bits(a); });
    if (opcode == "bfi")
      return elementwise(d, [](T a, T b, Word at, Word n) { return insert_field(a, b, at, n); });
  }
  d.refuse();
}

/// The position of the highest bit that differs from the sign, or -1.
template <class T>
Word highest_bit(T a) {
  return std::bit_width(std::make_unsigned_t<T>(std::cmp_less(a, 0) ? ~a : a)) - 1;
}

template <class T>
Action on_signed_bits(Decoder& d) {
  if (d.opcode() == "shr") return elementwise(d, [](T a, Word n) { return shift_right(a, n); });
  if constexpr (sizeof(T) >= 4) {
    if (d.opcode() == "bfe")
      return elementwise(d, [](T a, Word at, Word n) { return extract_field(a, at, n); });
    if (!d.accept("shiftamt")) return elementwise(d, [](T a) { return highest_bit(a); });
    return elementwise(d, [](T a) { return highest_bit(a) == ~0U ? ~0U : kBits<T> - 1 - highest_bit(a); });
  }
  d.refuse();
}

}  // namespace

Action decode_logic(Decoder& d) {
  if (d.is_one_of({"prmt", "lop3", "shf"})) return on_words(d);
  if (d.is_one_of({"and", "or", "xor", "not", "shl", "popc", "clz", "brev", "bfi"})) {
    return with_bits_type(d, d.type(), [&]<class T>(T) { return on_bits<T>(d); });
  }
  if (d.is_one_of({"shr", "bfe", "bfind"})) {
    return with_integer_type(d, d.type(), [&]<class T>(T) { return on_signed_bits<T>(d); });
  }
  return {};
}

}  // namespace gpusim
