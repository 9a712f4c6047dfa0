// Elementary functions, within a few units in the last place.

//@ magnitude
inline vreal magnitude(vreal x) { return (vreal)((vbits)x & ~(vbits)splat(-0.0)); }

//@ kFractionBits
constexpr int kFractionBits = sizeof(real) == 4 ? 23 : 52;

//@ kExponentBias
constexpr int kExponentBias = sizeof(real) == 4 ? 127 : 1023;

//@ exp2_parts f32
// (2^f - 1) / f on [-1/2, 1/2], by a minimax fit with a relative error of 4.4e-7.
inline vreal exp2_parts(vreal f) {
  return (((f * 1.33335387e-3f + 9.66624559e-3f) * f + 5.55050021e-2f) * f + 2.40223513e-1f) * f + 6.93147144e-1f;
}

//@ exp2_parts
// (2^f - 1) / f on [-1/2, 1/2], by Taylor's series.
inline vreal exp2_parts(vreal f) {
  constexpr real kLn2 = 0.6931471805599453;
  vreal sum = splat(1);
  UNROLL for (int n = 13; n > 1; --n) sum = sum * (f * (kLn2 / n)) + 1;
  return sum * kLn2;
}

//@ Exponential
// e^x as power * 2^fraction, for x whose power of two is a normal number.
struct Exponential {
  explicit Exponential(vreal x) {
    // Adding this leaves the nearest integer, with the exponent's bias, in the low bits.
    constexpr real kRounder = real(3ll << (kFractionBits - 1)) + kExponentBias;
    constexpr real kLog2E = 1.4426950408889634;
    const vreal shifted = x * kLog2E + kRounder;
    power = (vreal)((vbits)shifted << kFractionBits);
    fraction = x * kLog2E + (kRounder - shifted);
  }
  vreal value() const { return (exp2_parts(fraction) * fraction + 1) * power; }

  vreal power, fraction;
};

//@ decay
// e^x for x <= 0. What is left near the bottom of the range becomes 0, which keeps slow denormals out of the dots.
inline vreal decay(vreal x) { return x < real((26 - kExponentBias) * 0.693) ? vreal{} : Exponential(x).value(); }

//@ exp
// Squaring e^(x/2) reaches infinity and the denormals by itself.
inline vreal exp(vreal x) {
  const vreal limit = splat(kExponentBias * 0.6);
  const vreal root = Exponential(greater(-limit, lesser(limit, x * real(0.5)))).value();
  return root * root;
}

//@ less_one
// e^x - 1 for x from -40 to 40, formed so that nothing cancels near 0.
inline vreal less_one(vreal x) {
  const Exponential e(greater(splat(-40), lesser(splat(40), x)));
  return exp2_parts(e.fraction) * e.fraction * e.power + (e.power - 1);
}

//@ expm1
inline vreal expm1(vreal x) { return x > 40 ? exp(x) : less_one(x); }

//@ tanh
inline vreal tanh(vreal x) {
  const vreal rise = less_one(x + x);
  return rise / (rise + 2);
}

//@ log
// With x = m 2^n and m near 1, log m = 2 atanh((m - 1) / (m + 1)).
inline vreal log(vreal x) {
  const vmask tiny = x < real(0x1p-100);
  const vbits bits = (vbits)(tiny ? x * real(0x1p60) : x);
  const vbits exponent = (bits + ((vbits)splat(1) - (vbits)splat(0.7071067811865476))) >> kFractionBits;
  const vreal m = (vreal)(bits - (exponent << kFractionBits) + (vbits)splat(1));
  const vreal n = __builtin_convertvector((vmask)exponent, vreal) - (tiny ? splat(kExponentBias + 60) : splat(kExponentBias));
  const vreal s = (m - 1) / (m + 1);
  vreal series = {};
  UNROLL for (int k = sizeof(real) == 4 ? 9 : 21; k > 0; k -= 2) series = series * (s * s) + real(2) / k;
  const vreal result = n * real(0.6931471805599453) + s * series;
  const vreal special = x == 0 ? splat(-kInfinity) : x < 0 ? splat(__builtin_nan("")) : x;
  return ((x > 0) & (x < kInfinity)) ? result : special;
}

//@ log1p
// The second term puts back what rounding 1 + x has lost.
inline vreal log1p(vreal x) {
  const vreal sum = x + 1;
  return log(sum) + (((sum > 0) & (sum < kInfinity)) ? (x - (sum - 1)) / sum : vreal{});
}

//@ softplus
inline vreal softplus(vreal x) { return greater(x, vreal{}) + log1p(exp(-magnitude(x))); }

//@ erf f32
// Minimax fits of erf(x) / x below 1, and of log(1 - erf(x)) from there to 4, where erf rounds to 1.
inline vreal erf(vreal x) {
  const vreal s = x * x, a = lesser(splat(4), magnitude(x));
  const vreal ratio = (((((s * 7.85367550e-5f - 8.01014397e-4f) * s + 5.18832280e-3f) * s - 2.68538098e-2f) * s
      + 1.12835851e-1f) * s - 3.76126258e-1f) * s + 1.12837917f;
  const vreal tail = (((((a * 1.54242834e-4f - 2.63914180e-3f) * a + 2.06315271e-2f) * a - 1.00644183e-1f) * a
      - 6.40914176e-1f) * a - 1.12546051f) * a - 7.33291872e-4f;
  const vreal size = 1 - Exponential(tail).value();
  return a >= 1 ? (x < 0 ? -size : size) : x * ratio;
}

//@ erf
inline vreal erf(vreal x) { return per_lane(0, kLanes, [&](i64 n) { return __builtin_erf(x[n]); }); }

//@ positive_power
// 2^(y log2 x) for a finite, positive x. Doubles keep the exponent's error out of the result, so pow(10, 2) is 100.
inline vreal positive_power(vreal x, vreal y) {
  typedef double vwide __attribute__((vector_size(8 * kLanes)));
  typedef unsigned long long vwords __attribute__((vector_size(8 * kLanes)));
  constexpr double kLn2 = 0.6931471805599453, kRounder = 0x1.8p52 + 1023;
  constexpr unsigned long long kOne = 1023ull << 52, kRootOfHalf = 0x3fe6a09e667f3bcd;
  const vwords bits = (vwords)__builtin_convertvector(x, vwide), exponent = (bits + (kOne - kRootOfHalf)) >> 52;
  const vwide m = (vwide)(bits - (exponent << 52) + kOne), s = (m - 1) / (m + 1);
  vwide series = {};
  UNROLL for (int k = 13; k > 0; k -= 2) series = series * (s * s) + 2 / kLn2 / k;
  const vwide whole = (vwide)(exponent | 0x4338ull << 48) - kRounder;
  const vwide t = (whole + s * series) * __builtin_convertvector(y, vwide), shifted = t + kRounder;
  const vwide fraction = t + (kRounder - shifted);
  vwide sum = vwide{} + 1;
  UNROLL for (int n = 9; n > 0; --n) sum = sum * (fraction * (kLn2 / n)) + 1;
  const vreal rough = __builtin_convertvector(t, vreal);
  const vreal power = __builtin_convertvector(sum * (vwide)((vwords)shifted << 52), vreal);
  return rough < -200 ? vreal{} : rough > 200 ? splat(kInfinity) : power;
}

//@ pow f32
// The library has the rules for zeros, infinities and negative bases.
inline vreal pow(vreal x, vreal y) {
  const vreal is_special = ((x > 0) & (x < kInfinity) & (magnitude(y) < kInfinity)) ? vreal{} : splat(1);
  if (max_of_lanes(is_special) == 0) return positive_power(x, y);
  const vreal special = per_lane(0, kLanes, [&](i64 n) { return is_special[n] != 0 ? __builtin_powf(x[n], y[n]) : 0; });
  return is_special != 0 ? special : positive_power(x, y);
}

//@ pow
inline vreal pow(vreal x, vreal y) { return per_lane(0, kLanes, [&](i64 n) { return __builtin_pow(x[n], y[n]); }); }

//@ sqrt
inline vreal sqrt(vreal x) { return per_lane(0, kLanes, [&](i64 n) { return real(__builtin_sqrt(x[n])); }); }

//@ sine_of_turn f32
// sin(x + pi / 2) if kIsCosine, and otherwise sin(x). Whole half turns are taken off in double precision.
template <bool kIsCosine>
inline vreal sine_of_turn(vreal x) {
  typedef double vwide __attribute__((vector_size(8 * kLanes)));
  constexpr real kRounder = 0x1.8p23f, kShift = kIsCosine ? 0.5f : 0, kLargest = 0x1p22f;
  const vreal shifted = (x * 0.318309886f + kShift) + kRounder;
  const vwide turns = __builtin_convertvector(shifted - kRounder - kShift, vwide);
  const vwide rest = __builtin_convertvector(x, vwide) - turns * 0x1.921fb544p1 - turns * 0x1.0b4611a626331p-33;
  const vreal r = __builtin_convertvector(rest, vreal), square = r * r;
  vreal series = splat(1);
  UNROLL for (int n = 12; n > 0; n -= 2) series = series * (square * real(-1.0 / (n * (n + 1)))) + 1;
  const vreal near = (vreal)((vbits)(r * series) ^ (vbits)shifted << 31);
  if (__builtin_expect(max_of_lanes(magnitude(x) <= kLargest ? vreal{} : splat(1)) == 0, 1)) return near;
  return per_lane(0, kLanes, [&](i64 n) {
    return x[n] >= -kLargest && x[n] <= kLargest ? near[n] : real(kIsCosine ? __builtin_cos(x[n]) : __builtin_sin(x[n]));
  });
}

//@ sin f32
inline vreal sin(vreal x) { return sine_of_turn<false>(x); }

//@ cos f32
inline vreal cos(vreal x) { return sine_of_turn<true>(x); }

//@ sin
inline vreal sin(vreal x) { return per_lane(0, kLanes, [&](i64 n) { return real(__builtin_sin(x[n])); }); }

//@ cos
inline vreal cos(vreal x) { return per_lane(0, kLanes, [&](i64 n) { return real(__builtin_cos(x[n])); }); }

//@ uniform
inline vreal uniform(vreal low, vreal high, vreal counter) {
  typedef int vi32 __attribute__((vector_size(4 * kLanes)));
  vu32 x = (vu32)__builtin_convertvector(low, vi32) + (vu32)__builtin_convertvector(counter, vi32) * 0x9e3779b9u;
  x = (x ^ x >> 16) * 0x7feb352du + (vu32)__builtin_convertvector(high, vi32);
  x = (x ^ x >> 15) * 0x846ca68bu;
  return __builtin_convertvector((vi32)(x >> 8), vreal) * real(0x1p-24);
}
