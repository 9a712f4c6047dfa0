// Scalar arithmetic on the host: in CPU kernels, and in the launchers of GPU kernels.

//@ kInfinity
constexpr real kInfinity = __builtin_inf();

//@ min
inline i64 min(i64 a, i64 b) { return a < b ? a : b; }

//@ max
inline i64 max(i64 a, i64 b) { return a > b ? a : b; }

//@ distance
inline i64 distance(i64 a) { return a < 0 ? -a : a; }

//@ floor_div
inline i64 floor_div(i64 a, i64 b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }

//@ floor_mod
inline i64 floor_mod(i64 a, i64 b) { return b == 0 ? 0 : a - floor_div(a, b) * b; }

//@ round_up
inline i64 round_up(i64 a, i64 multiple) { return (a + multiple - 1) / multiple * multiple; }

//@ to_int
inline i64 to_int(real x) {
  if (x != x) return 0;
  const real limited = x < real(-0x1p53) ? real(-0x1p53) : x > real(0x1p53) ? real(0x1p53) : x;
  return i64(limited) - (real(i64(limited)) > limited);
}

//@ shift_left
inline i64 shift_left(i64 a, i64 count) { return count >= 0 && count < 64 ? i64((a + 0ull) << count) : 0; }

//@ shift_right
inline i64 shift_right(i64 a, i64 count) { return a >> (count >= 0 && count < 64 ? count : 63); }

//@ next_key
inline i64 next_key(i64 key, i64 word) {
  unsigned long long x = (key + 1ull) * 0x9e3779b97f4a7c15ull + word;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x >> 16;
}

//@ lesser
template <typename T>
inline T lesser(T a, T b) { return a < b ? a : b; }

//@ greater
template <typename T>
inline T greater(T a, T b) { return a > b ? a : b; }
