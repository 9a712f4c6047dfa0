// Vectors and their lanes.
//
// A piece starts at "//@ NAME" and is emitted if NAME is used. Words after the name are conditions on the target, and of
// several pieces with one name, the first that fits is taken. A piece may use only those above it. The emitter itself
// defines i64, real, kLanes and the shuffles.

//@ u8
typedef unsigned char u8;

//@ i8
typedef signed char i8;

//@ u16
typedef unsigned short u16;

//@ vreal
typedef real vreal __attribute__((vector_size(sizeof(real) * kLanes)));

//@ vmask
typedef decltype(vreal{} < vreal{}) vmask;

//@ vfloat
typedef float vfloat __attribute__((vector_size(4 * kLanes)));

//@ vu32
typedef unsigned vu32 __attribute__((vector_size(4 * kLanes)));

//@ vu16
typedef u16 vu16 __attribute__((vector_size(2 * kLanes)));

//@ vbits f32
typedef vu32 vbits;

//@ vbits
typedef unsigned long long vbits __attribute__((vector_size(8 * kLanes)));

//@ splat
inline vreal splat(real x) { return x - vreal{}; }

//@ splat_mask
inline vmask splat_mask(bool x) { return splat(x) != 0; }

//@ per_lane
// Computes positions from `first` one at a time. Lanes past `count` repeat the last position.
template <typename Function>
inline vreal per_lane(i64 first, i64 count, Function value_at) {
  real values[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = value_at(min(first + lane, count - 1));
  return __builtin_bit_cast(vreal, values);
}

//@ gather
// The same for a plain load, which is short enough to unroll. The vector is then built in registers, where one that is
// read back from memory must wait until all its lanes have been stored.
template <typename Function>
inline vreal gather(i64 first, i64 count, Function value_at) {
  if (__builtin_expect(first + kLanes > count, 0)) return per_lane(first, count, value_at);
  vreal values = {};
  UNROLL for (int lane = 0; lane < kLanes; ++lane) values[lane] = value_at(first + lane);
  return values;
}

//@ positions
inline vreal positions(i64 first) { return kLaneNumbers + real(first); }

//@ first_lanes
// The lanes from `count` on become `rest`.
inline vreal first_lanes(vreal x, i64 count, real rest) {
  if (__builtin_expect(count >= kLanes, 1)) return x;
  return kLaneNumbers < real(count) ? x : splat(rest);
}

//@ settle avx2
// Has a sum finished by here. In an unrolled loop, Clang would otherwise do all the loads first, and spill them.
inline void settle(vreal& sum) {
  vreal held = sum;  // GCC keeps an array in memory if one of its elements is an operand.
  __asm__ volatile("" : "+v"(held));
  sum = held;
}

//@ settle
inline void settle(vreal&) {}

//@ sum_of_lanes
template <int kDistance = kLanes / 2>
inline real sum_of_lanes(vreal x) {
  if constexpr (kDistance > 0) return sum_of_lanes<kDistance / 2>(x + swapped<kDistance>(x));
  return x[0];
}

//@ max_of_lanes
template <int kDistance = kLanes / 2>
inline real max_of_lanes(vreal x) {
  if constexpr (kDistance > 0) return max_of_lanes<kDistance / 2>(greater(x, swapped<kDistance>(x)));
  return x[0];
}

//@ sum_each avx2 8
// Lane n of the result is the sum of x[n]. Only the last round crosses the halves of a register, which is slow.
inline vreal sum_each(vreal (&x)[kLanes]) {
  UNROLL for (int count = 4; count > 1; count /= 2) {
    UNROLL for (int n = 0; n < count; ++n) {
      const vreal a = x[2 * n], b = x[2 * n + 1];
      x[n] = __builtin_shufflevector(a, b, 0, 2, 8, 10, 4, 6, 12, 14) + __builtin_shufflevector(a, b, 1, 3, 9, 11, 5, 7, 13, 15);
    }
  }
  return __builtin_shufflevector(x[0], x[1], 0, 1, 2, 3, 12, 13, 14, 15) + __builtin_shufflevector(x[0], x[1], 4, 5, 6, 7, 8, 9, 10, 11);
}

//@ sum_each
// Lane n of the result is the sum of x[n]. Each round halves the vectors, so there are kLanes - 1 additions in all.
inline vreal sum_each(vreal (&x)[kLanes]) {
  UNROLL for (int count = kLanes / 2; count > 0; count /= 2) {
    UNROLL for (int n = 0; n < count; ++n) x[n] = even_lanes(x[2 * n], x[2 * n + 1]) + odd_lanes(x[2 * n], x[2 * n + 1]);
  }
  return x[0];
}

//@ transpose_here avx2 8
// Only the last round crosses the halves of a register, which is slow.
__attribute__((always_inline)) inline void transpose_here(vreal (&square)[kLanes]) {
  vreal x[kLanes], y[kLanes];
  UNROLL for (int n = 0; n < kLanes; n += 2) {
    x[n] = __builtin_shufflevector(square[n], square[n + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    x[n + 1] = __builtin_shufflevector(square[n], square[n + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  UNROLL for (int n = 0; n < kLanes; n += 2) {
    const int from = n / 4 * 4 + n / 2 % 2;
    y[n] = __builtin_shufflevector(x[from], x[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    y[n + 1] = __builtin_shufflevector(x[from], x[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  UNROLL for (int n = 0; n < 4; ++n) {
    square[n] = __builtin_shufflevector(y[n], y[n + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    square[n + 4] = __builtin_shufflevector(y[n], y[n + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

//@ transpose_here
__attribute__((always_inline)) inline void transpose_here(vreal (&square)[kLanes]) {
  vreal x[kLanes];
  UNROLL for (int n = 0; n < kLanes; ++n) x[n] = square[n];
  UNROLL for (int round = 1; round < kLanes; round *= 2) {
    vreal zipped[kLanes];
    UNROLL for (int n = 0; n < kLanes / 2; ++n) {
      zipped[2 * n] = zip_low(x[n], x[n + kLanes / 2]);
      zipped[2 * n + 1] = zip_high(x[n], x[n + kLanes / 2]);
    }
    UNROLL for (int n = 0; n < kLanes; ++n) x[n] = zipped[n];
  }
  UNROLL for (int n = 0; n < kLanes; ++n) square[n] = x[n];
}

//@ transpose
__attribute__((noinline)) void transpose(vreal (&square)[kLanes]) { transpose_here(square); }
