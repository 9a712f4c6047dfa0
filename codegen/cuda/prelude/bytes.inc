// Right operands of single bytes, which become f16 in registers, two at a time.
//
// A lane loads four neighbouring bytes, where the matrix instruction wants two pairs that lie eight apart. Along the
// sum, the left operand is read in the same order. Along the result's columns, the result is put in order at the end.

//@ widen_fp8 sm_89
DEVICE void widen_fp8(unsigned x, unsigned& low, unsigned& high) {
  asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2; cvt.rn.f16x2.e4m3x2 %0, a; cvt.rn.f16x2.e4m3x2 %1, b; }"
      : "=r"(low), "=r"(high) : "r"(x));
}

//@ widen_fp8
// From the upper byte of each half. Moved into a half's fields, a number is 256 times too small, and only NaN has a
// magnitude that carries into the exponent's top bit.
DEVICE unsigned widen_pair(unsigned x) {
  const unsigned size = x >> 1 & 0x3f803f80;
  unsigned pair = (x & 0x80008000) | size | ((size + 0x00800080) & 0x40004000);
  asm("mul.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5c005c00));
  return pair;
}
DEVICE void widen_fp8(unsigned x, unsigned& low, unsigned& high) {
  low = widen_pair(__byte_perm(x, 0, 0x1404));
  high = widen_pair(__byte_perm(x, 0, 0x3424));
}

//@ widen_word
// The first two bytes of a word and the last two, as pairs of f16.
DEVICE void widen_word(fp8, unsigned x, unsigned& low, unsigned& high) { widen_fp8(x, low, high); }
DEVICE void widen_word(e5m2, unsigned x, unsigned& low, unsigned& high) {
  low = __byte_perm(x, 0, 0x1404);
  high = __byte_perm(x, 0, 0x3424);
}
// Beside 1024, a half's last bit is worth 1.
DEVICE void widen_word(i8, unsigned x, unsigned& low, unsigned& high) {
  constexpr unsigned kBias = 0x64806480;
  asm("sub.f16x2 %0, %1, %2;" : "=r"(low) : "r"(__byte_perm(x ^ 0x80808080, 0x64, 0x4140)), "r"(kBias));
  asm("sub.f16x2 %0, %1, %2;" : "=r"(high) : "r"(__byte_perm(x ^ 0x80808080, 0x64, 0x4342)), "r"(kBias));
}

//@ load_bytes
// The square of 16 x 16 bytes that lies kRows down and kColumns along from the warp's own, with 8 rows to a word. Lane
// 4g + t gets the bytes from 4t of row g or, if it is transposed, those from 2g of the rows 2t and 2t + 1.
template <bool kTransposed, int kRows, int kColumns, typename Matrix>
DEVICE void load_bytes(const Matrix& tile, unsigned warp_row, unsigned warp_column, unsigned (&words)[2]) {
  constexpr unsigned kGap = Matrix::chunk_at(kRows, kColumns);
  constexpr unsigned kWithin = kGap % Matrix::kPanel;
  const unsigned address = tile.address() + (Matrix::chunk_at(warp_row + threadIdx.x % 16, warp_column) ^ kWithin) * 16;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2 + %3];"
                 : "=r"(words[0]), "=r"(words[1]) : "r"(address), "n"((kGap - kWithin) * 16) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2 + %3];"
                 : "=r"(words[0]), "=r"(words[1]) : "r"(address), "n"((kGap - kWithin) * 16) : "memory");
  }
}

//@ halves_of
// Eight neighbours in a tile.
template <typename T>
DEVICE uint4 halves_of(const T* from) {
  const uint2 bytes = *(const uint2*)from;
  uint4 halves;
  widen_word(T{}, bytes.x, halves.x, halves.y);
  widen_word(T{}, bytes.y, halves.z, halves.w);
  return halves;
}

//@ widen_run
template <typename T>
DEVICE void widen_run(f16* to, const T* from) { *(uint4*)to = halves_of(from); }
template <typename T>
DEVICE void widen_run(real* to, const T* from) {
  const auto halves = as<Run<f16, 8>>(halves_of(from));
  UNROLL for (int n = 0; n < 8; ++n) to[n] = widen(halves.at[n]);
}

//@ as_halves
template <typename Matrix>
struct AsHalves {
  typedef f16 Element;
  const Matrix& bytes;
};
template <typename Matrix>
DEVICE AsHalves<Matrix> as_halves(const Matrix& tile) { return {tile}; }

template <bool kTransposed, int kColumn, int kDepth, typename Matrix>
DEVICE Fragment<f16> right_fragment(const AsHalves<Matrix>& tile, unsigned warp_column) {
  const typename Matrix::Element type = {};
  unsigned words[2];
  Fragment<f16> x;
  if constexpr (kTransposed) {
    load_bytes<true, kDepth, kColumn>(tile.bytes, 0, warp_column, words);
    // A word has two columns of two rows. The even column goes to the first instruction, and the odd to the second.
    widen_word(type, __byte_perm(words[0], 0, 0x3120), x.words[0], x.words[2]);
    widen_word(type, __byte_perm(words[1], 0, 0x3120), x.words[1], x.words[3]);
  } else {
    load_bytes<false, kColumn, kDepth>(tile.bytes, warp_column, 0, words);
    widen_word(type, words[0], x.words[0], x.words[1]);
    widen_word(type, words[1], x.words[2], x.words[3]);
  }
  return x;
}

//@ by_fours
template <typename Matrix>
struct ByFours { const Matrix& halves; };
template <typename Matrix>
DEVICE ByFours<Matrix> by_fours(const Matrix& tile) { return {tile}; }

template <int kStrip, int kRow, int kDepth, typename Matrix>
DEVICE Fragment<f16> left_fragment(const ByFours<Matrix>& tile, unsigned warp_row) {
  constexpr unsigned kGap = Matrix::chunk_at(kRow, kDepth);
  constexpr unsigned kWithin = kGap % Matrix::kPanel;
  const unsigned chunk = Matrix::chunk_at(warp_row + threadIdx.x % 32 / 4, threadIdx.x % 4 * 4);
  const unsigned address = tile.halves.address() + (chunk ^ kWithin) * 16 + threadIdx.x % 2 * 8;
  Fragment<f16> x;
  unrolled<2>([&](auto half) {
    constexpr int n = decltype(half)::value;
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2 + %3];" : "=r"(x.words[n]), "=r"(x.words[n + 2])
                 : "r"(address), "n"((kGap - kWithin + n * 8 * Matrix::kPanel) * 16) : "memory");
  });
  return x;
}

//@ order_columns
// Of each 16 columns, lane t of four holds 4t, 4t + 2, 4t + 1 and 4t + 3, and is to hold 2t, 2t + 1, 2t + 8 and 2t + 9.
template <int kRows, int kColumns>
DEVICE void order_columns(const real (&from)[kRows][kColumns], real (&to)[kRows][kColumns]) {
  const unsigned lane = threadIdx.x % 4;
  UNROLL for (int n = 0; n < kRows * kColumns; ++n) {
    const int slot = n % 4;
    const real* held = &from[n / kColumns][n % kColumns - slot + slot % 2 * 2];
    const unsigned holder = lane / 2 + slot / 2 * 2;
    const real lower = __shfl_sync(~0u, held[0], holder, 4);
    const real upper = __shfl_sync(~0u, held[1], holder, 4);
    to[n / kColumns][n % kColumns] = lane % 2 == 0 ? lower : upper;
  }
}
