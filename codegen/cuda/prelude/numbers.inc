// One thread's arithmetic, and the types that elements are stored in.
//
// A piece's conditions are the real type, and each architecture that the target has caught up with.

//@ DEVICE
#define DEVICE __device__ __forceinline__

//@ UNROLL
#define UNROLL _Pragma("unroll")

//@ UNROLL_PARTLY
#define UNROLL_PARTLY _Pragma("unroll 8")

//@ UNROLL_A_LITTLE
#define UNROLL_A_LITTLE _Pragma("unroll 4")

//@ NO_UNROLL
#define NO_UNROLL _Pragma("unroll 1")

//@ u8
typedef unsigned char u8;

//@ i8
typedef signed char i8;

//@ u16
typedef unsigned short u16;

//@ u64
typedef unsigned long long u64;

//@ kInfinity
#define kInfinity real(__int_as_float(0x7f800000))

//@ min
DEVICE i64 min(i64 a, i64 b) { return a < b ? a : b; }

//@ max
DEVICE i64 max(i64 a, i64 b) { return a > b ? a : b; }

//@ distance
DEVICE i64 distance(i64 a) { return a < 0 ? -a : a; }

//@ quotient
DEVICE i64 quotient(i64 a, i64 b) { return unsigned(a) / unsigned(b); }

//@ floor_div
DEVICE i64 floor_div(i64 a, i64 b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }

//@ floor_mod
DEVICE i64 floor_mod(i64 a, i64 b) { return b == 0 ? 0 : a - floor_div(a, b) * b; }

//@ both
// With && and ||, a mask would branch for each element, and work out again what its neighbours have in common.
DEVICE bool both(bool a, bool b) { return a & b; }

//@ either
DEVICE bool either(bool a, bool b) { return a | b; }

//@ lesser
DEVICE real lesser(real a, real b) { return a < b ? a : b; }

//@ greater
DEVICE real greater(real a, real b) { return a > b ? a : b; }

//@ larger
// One instruction. It passes over a NaN, which a score's own exponential then brings back.
DEVICE real larger(real a, real b) { return fmax(a, b); }

//@ magnitude
DEVICE real magnitude(real x) { return fabs(x); }

//@ softplus
DEVICE real softplus(real x) { return greater(x, 0) + log1p(exp(-fabs(x))); }

//@ power_below
DEVICE float power_below(float x) { return __uint_as_float(__float_as_uint(x) & 0x7f800000); }

//@ to_int
DEVICE i64 to_int(real x) { return x != x ? 0 : i64(floor(fmin(fmax(x, real(-0x1p53)), real(0x1p53)))); }

//@ shift_left
DEVICE i64 shift_left(i64 a, i64 count) { return count >= 0 && count < 64 ? i64((a + 0ull) << count) : 0; }

//@ shift_right
DEVICE i64 shift_right(i64 a, i64 count) { return a >> (count >= 0 && count < 64 ? count : 63); }

//@ next_key
DEVICE i64 next_key(i64 key, i64 word) {
  unsigned long long x = (key + 1ull) * 0x9e3779b97f4a7c15ull + word;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x >> 16;
}

//@ uniform
DEVICE real uniform(real low, real high, real counter) {
  unsigned x = unsigned(low) + unsigned(counter) * 0x9e3779b9u;
  x = (x ^ x >> 16) * 0x7feb352du + unsigned(high);
  x = (x ^ x >> 15) * 0x846ca68bu;
  return real(x >> 8) * real(0x1p-24);
}

//@ position f32
// With the usual rounding, the optimiser would turn a comparison with it back into one of 64-bit integers.
DEVICE real position(i64 x) { return __ll2float_rd(x); }

//@ position
DEVICE real position(i64 x) { return x; }

//@ power_of_two
// Within two units in the last place. Denormal results become 0.
DEVICE float power_of_two(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

//@ quick_exp
DEVICE float quick_exp(float x) { return power_of_two(x * 1.44269504f); }

//@ quick_tanh
// The subtraction loses what is small, and there tanh is its argument.
DEVICE float quick_tanh(float x) {
  float share;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(share) : "f"(power_of_two(x * 2.88539008f) + 1));
  return fabs(x) < 0x1p-7f ? x : fma(share, -2.0f, 1.0f);
}

//@ Exponent
// (x - row_max) * scale in powers of two, as x * factor + offset. The offset's rounding error stays in every exponent.
// Where that could pass 1, scores are themselves coarser, and the factor is cut to a power of two, which leaves none.
struct Exponent {
  DEVICE Exponent(float row_max, float scale) {
    const float exact = scale * 1.44269504f;
    const float cut = __uint_as_float(__float_as_uint(exact) & 0x7f800000);
    const bool is_fine = fabs(row_max) < 0x1p24f / exact;
    factor = is_fine ? exact : cut;
    offset = fmin(__fmul_rn(row_max, -factor), 0x1.fffffep127f);
    const float left = fma(row_max, exact, __fmul_rn(row_max, -exact));
    error = is_fine ? left : 0;
  }
  float factor, offset, error;
};

//@ fused_decay
DEVICE float fused_decay(float x, float row_max, float scale) {
  const Exponent exponent(row_max, scale);
  return power_of_two(fma(x, exponent.factor, exponent.offset));
}

//@ fused_excess
DEVICE float fused_excess(float row_max, float scale) { return power_of_two(Exponent(row_max, scale).error); }

//@ fused_rescaling
DEVICE float fused_rescaling(float row_max, float new_max, float scale) {
  const Exponent next(new_max, scale);
  const float factor = power_of_two(fma(row_max, next.factor, next.offset) - Exponent(row_max, scale).error);
  return row_max == new_max ? 1 : factor;
}

//@ decay f32
DEVICE real decay(real x) { return power_of_two(x * 1.44269504f); }

//@ decay
DEVICE real decay(real x) { return exp(x); }

//@ f16
struct f16 {
  f16() = default;
  DEVICE explicit f16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  u16 bits;
};
DEVICE real widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

//@ bf16_bits sm_80
DEVICE u16 bf16_bits(float x) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

//@ bf16_bits
DEVICE u16 bf16_bits(float x) {
  const unsigned bits = __float_as_uint(x);
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
}

//@ bf16
struct bf16 {
  bf16() = default;
  DEVICE explicit bf16(float x) : bits(bf16_bits(x)) {}
  u16 bits;
};
DEVICE real widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

//@ fp8 sm_89
struct fp8 { u8 bits; };
DEVICE real widen(fp8 x) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x.bits)));
  f16 low;
  low.bits = pair;
  return widen(low);
}

//@ fp8
struct fp8 { u8 bits; };
// Moved into a half's fields, an e4m3 number is 256 times too small.
DEVICE real widen(fp8 x) {
  f16 moved;
  moved.bits = (x.bits & 0x7f) == 0x7f ? 0x7e00 : (x.bits & 0x7f) << 7 | (x.bits & 0x80) << 8;
  return widen(moved) * 256;
}

//@ e5m2
struct e5m2 { u8 bits; };
DEVICE real widen(e5m2 x) {
  f16 whole;
  whole.bits = x.bits << 8;
  return widen(whole);
}

//@ f64 f32
struct f64 { double value; };
// A finite value stays finite, however large: a finite bias never hides a key.
DEVICE real widen(f64 x) {
  constexpr double kLargest = 0x1.fffffep127;
  return x.value - x.value == 0 ? fmax(fmin(x.value, kLargest), -kLargest) : x.value;
}

//@ round_small
// To a float of one byte, with `steps` values from each power of two to the next, which are never closer than `least`.
DEVICE real round_small(real x, real largest, real steps, real least) {
  const real size = lesser(largest, fabs(x));
  const real step = greater(__uint_as_float(__float_as_uint(size) & 0x7f800000) / steps, least);
  return copysign(rint(size / step) * step, x);
}

//@ round_to_fp8
DEVICE real round_to_fp8(real x) { return round_small(x, 448, 8, 0x1p-9); }

//@ round_to_e5m2
DEVICE real round_to_e5m2(real x) { return round_small(x, 57344, 4, 0x1p-16); }

//@ to_e5m2
DEVICE e5m2 to_e5m2(real x) { return {u8(x != x ? 0x7f : f16(round_to_e5m2(x)).bits >> 8)}; }

//@ to_fp8
DEVICE fp8 to_fp8(real x) {
  const unsigned half = f16(round_to_fp8(x) / 256).bits;
  return {u8(x != x ? 0x7f : (half >> 7 & 0x7f) | (half >> 8 & 0x80))};
}

//@ to_i8
DEVICE i8 to_i8(real x) { return x != x ? 0 : int(rint(greater(lesser(x, 127), -128))); }

//@ pack sm_80
// Two numbers of a 16-bit type in one word.
DEVICE unsigned pack(const f16*, float low, float high) {
  unsigned word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
DEVICE unsigned pack(const bf16*, float low, float high) {
  unsigned word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

//@ pack
template <typename T>
DEVICE unsigned pack(const T*, float low, float high) { return T(low).bits | unsigned(T(high).bits) << 16; }
