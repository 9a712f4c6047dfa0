// Loads and stores, which convert between each storage type and `real`.

//@ fetch
template <typename Vector>
inline Vector fetch(const void* from) {
  Vector x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

//@ from_half avx512f 16
inline vfloat from_half(vu16 x) {
  typedef short vi16 __attribute__((vector_size(32)));
  return __builtin_ia32_vcvtph2ps512_mask((vi16)x, vfloat{}, 0xffff, 4);
}

//@ from_half f16c 8
inline vfloat from_half(vu16 x) {
  typedef short vi16 __attribute__((vector_size(16)));
  return __builtin_ia32_vcvtph2ps256((vi16)x);
}

//@ from_half neon 4
inline vfloat from_half(vu16 x) {
  vfloat wide;
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(x));
  return wide;
}

//@ from_half
inline vfloat from_half(vu16 x) {
  const vu32 bits = __builtin_convertvector(x, vu32);
  const vu32 size = bits & 0x7fff;
  const vu32 normal = (size << 13) + (112 << 23);
  const vu32 tiny = (vu32)((vfloat)(normal + (1 << 23)) - 0x1p-14f);
  return (vfloat)((size >= 0x7c00 ? normal + (112 << 23) : size < 0x400 ? tiny : normal) | (bits & 0x8000) << 16);
}

//@ from_bf16 avx2 8
// A broadcast is only a load, so this takes one shuffle. Left to itself, the optimiser would widen and shift.
inline vfloat from_bf16(const void* from) {
  typedef char Bytes __attribute__((vector_size(32)));
  Bytes twice;
  __asm__("vbroadcasti128 {%1, %0|%0, %1}" : "=x"(twice) : "m"(*(const u16(*)[8])from));
  return (vfloat)__builtin_ia32_pshufb256(twice, Bytes{-1, -1, 0, 1, -1, -1, 2,  3,  -1, -1, 4,  5,  -1, -1, 6,  7,
                                                       -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15});
}

//@ from_bf16
inline vfloat from_bf16(const void* from) { return (vfloat)(__builtin_convertvector(fetch<vu16>(from), vu32) << 16); }

//@ to_half avx512f 16
inline vu16 to_half(vfloat x) {
  typedef short vi16 __attribute__((vector_size(32)));
  return (vu16)__builtin_ia32_vcvtps2ph512_mask(x, 0, vi16{}, 0xffff);
}

//@ to_half f16c 8
inline vu16 to_half(vfloat x) { return (vu16)__builtin_ia32_vcvtps2ph256(x, 0); }

//@ to_half
inline vu16 to_half(vfloat x) {
  const vu32 size = (vu32)x & 0x7fffffff;
  const vu32 normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  // Beside 0.5, a float's last bit is worth the smallest half, so the addition does the rounding.
  const vu32 tiny = (vu32)((vfloat)size + 0.5f) - 0x3f000000;
  const vu32 huge = size > 0x7f800000 ? vu32{} + 0x7e00 : vu32{} + 0x7c00;
  const vu32 bits = size >= (143 << 23) ? huge : size < (113 << 23) ? tiny : normal;
  return __builtin_convertvector(bits | ((vu32)x >> 16 & 0x8000), vu16);
}

//@ put
template <typename Vector>
inline void put(void* to, Vector x) { __builtin_memcpy(to, &x, sizeof x); }

//@ f16
struct f16 { u16 bits; };
inline vreal load_full(const f16* from) { return __builtin_convertvector(from_half(fetch<vu16>(from)), vreal); }
inline void store_full(f16* to, vreal x) { put(to, to_half(__builtin_convertvector(x, vfloat))); }
inline real widen(f16 x) { return from_half(vu16{} + x.bits)[0]; }

//@ bf16
struct bf16 { u16 bits; };
inline vreal load_full(const bf16* from) { return __builtin_convertvector(from_bf16(from), vreal); }
inline void store_full(bf16* to, vreal value) {
  const vfloat x = __builtin_convertvector(value, vfloat);
  const vu32 nearest = ((vu32)x + 0x7fff + ((vu32)x >> 16 & 1)) >> 16;
  put(to, __builtin_convertvector(x == x ? nearest : vu32{} + 0x7fc0, vu16));
}
inline real widen(bf16 x) { return __builtin_bit_cast(float, unsigned(x.bits) << 16); }

//@ round_small
// To a float of one byte, with `steps` values from each power of two to the next, from `smallest_normal` on.
inline vreal round_small(vreal x, real largest, real steps, real smallest_normal) {
  // Adding a power of two whose last bit is worth one step rounds x to a step.
  const vreal size = lesser(splat(largest), x < 0 ? -x : x);
  const vreal power = greater((vreal)((vbits)size & (vbits)splat(kInfinity)), splat(smallest_normal));
  const vreal shift = power * (real(sizeof(real) == 4 ? 0x1p23 : 0x1p52) / steps);
  const vreal rounded = size + shift - shift;
  return x < 0 ? -rounded : rounded;
}

//@ round_to_fp8
inline vreal round_to_fp8(vreal x) { return round_small(x, 448, 8, 0x1p-6); }

//@ round_to_e5m2
inline vreal round_to_e5m2(vreal x) { return round_small(x, 57344, 4, 0x1p-14); }

//@ e5m2
// The upper byte of a half.
struct e5m2 { u8 bits; };
inline vreal load_full(const e5m2* from) {
  typedef u8 vu8 __attribute__((vector_size(kLanes)));
  return __builtin_convertvector(from_half(__builtin_convertvector(fetch<vu8>(from), vu16) << 8), vreal);
}
inline void store_full(e5m2* to, vreal x) {
  typedef u8 vu8 __attribute__((vector_size(kLanes)));
  const vu16 half = to_half(__builtin_convertvector(round_to_e5m2(x), vfloat));
  put(to, __builtin_convertvector((half & 0x7fff) > 0x7c00 ? vu16{} + 0x7f : half >> 8, vu8));
}
inline real widen(e5m2 x) { return from_half(vu16{} + u16(x.bits << 8))[0]; }

//@ fp8
struct fp8 { u8 bits; };
// Moved into a half's fields, an e4m3 number is 256 times too small. A dot reads it so, and scales only its sums.
struct shrunk_fp8 { u8 bits; };
// `x` comes with its sign extended, which leaves a copy in the exponent's top bit. Only a NaN carries into that bit, so
// the sum clears it for all else.
inline vreal from_fp8(vu16 x) {
  const vu16 moved = x << 7;
  return __builtin_convertvector(from_half(moved ^ ((moved + 0x80) & 0x4000)), vreal);
}
inline vreal load_full(const shrunk_fp8* from) {
  typedef i8 vi8 __attribute__((vector_size(kLanes)));
  return from_fp8(__builtin_convertvector(fetch<vi8>(from), vu16));
}
inline vreal load_full(const fp8* from) { return load_full((const shrunk_fp8*)from) * 256; }
inline void store_full(fp8* to, vreal x) {
  typedef u8 vu8 __attribute__((vector_size(kLanes)));
  const vu16 half = to_half(__builtin_convertvector(round_to_fp8(x), vfloat) / 256);
  put(to, __builtin_convertvector((half & 0x7fff) > 0x7c00 ? vu16{} + 0x7f : (half >> 7 & 0x7f) | (half >> 8 & 0x80), vu8));
}
inline real widen(fp8 x) { return from_fp8(vu16{} + u16(i8(x.bits)))[0] * 256; }

//@ f64 f32
struct f64 { double value; };
// A finite value stays finite, however large: a finite bias never hides a key.
inline real widen(f64 x) {
  return real(x.value - x.value == 0 ? greater<double>(lesser<double>(x.value, __FLT_MAX__), -__FLT_MAX__) : x.value);
}
inline vreal load_full(const f64* from) { return per_lane(0, kLanes, [&](i64 n) { return widen(from[n]); }); }

//@ load_full
template <typename T>
inline vreal load_full(const T* from) {
  typedef T Stored __attribute__((vector_size(sizeof(T) * kLanes)));
  typedef int Widened __attribute__((vector_size(4 * kLanes)));
  if constexpr (sizeof(T) < 4) return __builtin_convertvector(__builtin_convertvector(fetch<Stored>(from), Widened), vreal);
  return __builtin_convertvector(fetch<Stored>(from), vreal);
}

//@ store_full
template <typename T>
inline void store_full(T* to, vreal x) {
  typedef T Stored __attribute__((vector_size(sizeof(T) * kLanes)));
  if constexpr (sizeof(T) == 1) {
    constexpr real kRounder = sizeof(real) == 4 ? 0x1.8p23 : 0x1.8p52;  // Its last bit is worth 1.
    x = x == x ? greater(lesser(x, splat(127)), splat(-128)) + kRounder - kRounder : vreal{};
  }
  put(to, __builtin_convertvector(x, Stored));
}

//@ load
// Lanes from `count` on are zero, and their memory is not touched.
template <typename T>
inline vreal load(const T* from, i64 count = kLanes) {
  if (__builtin_expect(count >= kLanes, 1)) return load_full(from);
  T part[kLanes] = {};
  if (count > 0) __builtin_memcpy(part, from, count * sizeof(T));
  return load_full(&part[0]);
}

//@ load_between
// The elements from `offset` on, in the lanes from `first` up to `end`. The other lanes are zero.
template <typename T>
inline vreal load_between(const T* tensor, i64 offset, i64 first, i64 end) {
  if (first <= 0 && end >= kLanes) return load_full(tensor + offset);
  if (first >= min(end, kLanes)) return vreal{};
  T part[kLanes] = {};
  UNROLL for (i64 lane = 0; lane < kLanes; ++lane) {
    if (first <= lane && lane < end) part[lane] = tensor[offset + lane];
  }
  return load_full(&part[0]);
}

//@ store
template <typename T>
inline void store(T* to, vreal x, i64 count = kLanes) {
  if (__builtin_expect(count >= kLanes, 1)) return store_full(to, x);
  T part[kLanes];
  store_full(&part[0], x);
  if (count > 0) __builtin_memcpy(to, part, count * sizeof(T));
}

//@ scatter
// Stores one lane at a time, wherever `address_of` says, and nowhere if it gives null.
template <typename T, typename Function>
inline void scatter(i64 first, i64 count, vreal x, Function address_of) {
  T stored[kLanes];
  store(stored, x);
  for (i64 lane = 0; lane < min(kLanes, count - first); ++lane) {
    if (T* to = address_of(first + lane)) *to = stored[lane];
  }
}

//@ round_to
template <typename T>
inline vreal round_to(vreal x) {
  T stored[kLanes];
  store(stored, x);
  return load(stored);
}

//@ prefetch
// Into the second-level cache, which can have far more misses in flight than the first.
template <i64 kCount, typename T>
inline void prefetch(const T* from) {
  UNROLL for (i64 n = 0; n < kCount; n += 64 / sizeof(T)) __builtin_prefetch(from + n, 0, 2);
}

//@ lookahead
// Prefetches kRuns runs of kBytes each, in order, an even share at each turn of kGroups groups of kTurns.
template <size_t kRuns, size_t kBytes, size_t kGroups, size_t kTurns, typename Function>
struct Lookahead {
  static constexpr size_t kPerRun = (kBytes + 63) / 64, kLines = kRuns * kPerRun;
  static constexpr size_t kPerGroup = (kLines + kGroups - 1) / kGroups, kRepeats = kGroups > kLines ? kGroups / kLines : 1;

  __attribute__((always_inline)) void take_turn(size_t group, size_t turn) const {
    UNROLL for (size_t n = 0; n < (kPerGroup + kTurns - 1) / kTurns; ++n) {
      const size_t own = (turn * kPerGroup + kTurns - 1) / kTurns + n, next = group / kRepeats * kPerGroup + own;
      const size_t line = kGroups * kPerGroup == kLines * kRepeats ? next : lesser(next, kLines - 1);
      if (own * kTurns < (turn + 1) * kPerGroup) __builtin_prefetch((const char*)start_of(line / kPerRun) + line % kPerRun * 64, 0, 2);
    }
  }

  Function start_of;
};
template <size_t kRuns, size_t kBytes, size_t kGroups, size_t kTurns, typename Function>
inline Lookahead<kRuns, kBytes, kGroups, kTurns, Function> lookahead(Function start_of) { return {start_of}; }

//@ word_of_each_nibble 16
inline vu32 word_of_each_nibble(const i8* first) {
  typedef unsigned Words __attribute__((vector_size(8)));
  const Words words = fetch<Words>(first);
  return __builtin_shufflevector(words, words, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1);
}

//@ word_of_each_nibble
inline vu32 word_of_each_nibble(const i8* first) {
  unsigned word = 0;
  __builtin_memcpy(&word, first, kLanes / 2);
  return vu32{} + word;
}

//@ nibbles_at avx512f 16
// A register holds all 16 values, so each lane looks its own up. Vectors that share a scale share that table.
inline vreal nibbles_at(const i8* first, real scale = 1) {
  typedef int vi32 __attribute__((vector_size(4 * kLanes)));
  const vreal values = vreal{0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1} * scale;
  const vu32 shifts = __builtin_convertvector(kLaneNumbers, vu32) % 8 * 4;
  const vi32 places = (vi32)(word_of_each_nibble(first) >> shifts);
#ifdef __clang__
  return __builtin_ia32_permvarsf512(values, places);
#else
  return __builtin_shuffle(values, places);
#endif
}

//@ nibbles_at
// Each lane shifts its number to the top and back, which extends the sign.
inline vreal nibbles_at(const i8* first, real scale = 1) {
  typedef int vi32 __attribute__((vector_size(4 * kLanes)));
  const vu32 shifts = 28 - __builtin_convertvector(kLaneNumbers, vu32) % 8 * 4;
  return __builtin_convertvector((vi32)(word_of_each_nibble(first) << shifts) >> 28, vreal) * scale;
}

//@ pair
// Two neighbours along a dot's axis, rounded to bf16, in the bits of one real.
inline vreal pair(vreal first, vreal second) {
  return (vreal)(((vu32)first + 0x8000) >> 16 | (((vu32)second + 0x8000) & 0xffff0000));
}

//@ pair_at
inline real pair_at(const bf16* first) { return fetch<real>(first); }

//@ add_pair_products
inline void add_pair_products(vreal& sum, vreal a, vreal b) {
  vreal held = sum;  // GCC keeps an array in memory if one of its elements is an operand.
  __asm__("vdpbf16ps {%2, %1, %0|%0, %1, %2}" : "+v"(held) : "v"(a), "v"(b));
  sum = held;
}
