// The matrix instructions.
//
// A result is an array [2 * strips][4 * squares]. Of each 16 x 16 square, lane 4g + t holds rows g and g + 8, at the
// columns 2t, 2t + 1, 2t + 8 and 2t + 9.

//@ Fragment
// A warp's part of an operand: 16 rows of 32 bytes.
template <typename T>
struct Fragment { unsigned words[4]; };

//@ to_fragments
template <typename Result, typename T, int kStrips, int kSquares>
DEVICE void to_fragments(const Result& x, Fragment<T> (&fragments)[kStrips][kSquares]) {
  UNROLL for (int n = 0; n < kStrips * kSquares * 4; ++n) {
    const int strip = n / 4 / kSquares, square = n / 4 % kSquares;
    const real* pair = &x[2 * strip + n % 2][4 * square + n % 4 / 2 * 2];
    fragments[strip][square].words[n % 4] = pack((T*)nullptr, pair[0], pair[1]);
  }
}

//@ load_fragment
// The square that lies kRows down and kColumns along from the warp's first one. Each lane names one row of one of its
// four 8 x 8 quarters.
template <bool kTransposed, int kRows, int kColumns, typename Matrix>
DEVICE auto load_fragment(const Matrix& tile, unsigned row, unsigned column) {
  // The distance shares no bit with the lane's own column, so only a few addresses need registers.
  constexpr unsigned kGap = Matrix::chunk_at(kRows, kColumns);
  constexpr unsigned kWithin = kGap % Matrix::kPanel;
  const unsigned address = tile.address() + (Matrix::chunk_at(row, column) ^ kWithin) * 16;
  Fragment<typename Matrix::Element> x;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4 + %5];"
                 : "=r"(x.words[0]), "=r"(x.words[1]), "=r"(x.words[2]), "=r"(x.words[3])
                 : "r"(address), "n"((kGap - kWithin) * 16) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4 + %5];"
                 : "=r"(x.words[0]), "=r"(x.words[1]), "=r"(x.words[2]), "=r"(x.words[3])
                 : "r"(address), "n"((kGap - kWithin) * 16) : "memory");
  }
  return x;
}

//@ left_fragment
// The warp's strip at the row kRow, from the column kDepth.
template <int kStrip, int kRow, int kDepth, typename Matrix>
DEVICE auto left_fragment(const Matrix& tile, unsigned warp_row) {
  return load_fragment<false, kRow, kDepth>(tile, warp_row + threadIdx.x % 16, threadIdx.x / 16 % 2 * 8);
}
template <int kStrip, int kRow, int kDepth, typename T, int kStrips, int kSquares>
DEVICE auto left_fragment(const Fragment<T> (&fragments)[kStrips][kSquares], unsigned) {
  return fragments[kStrip][kDepth / 16];
}

//@ right_fragment
// Unless it is transposed, the tile has a row for each column of the result.
template <bool kTransposed, int kColumn, int kDepth, typename Matrix>
DEVICE auto right_fragment(const Matrix& tile, unsigned warp_column) {
  const unsigned depth = threadIdx.x / 8 % 2 * 8;
  const unsigned column = warp_column + threadIdx.x / 16 % 2 * 8;
  if constexpr (kTransposed) {
    return load_fragment<true, kDepth, kColumn>(tile, depth + threadIdx.x % 8, column);
  } else {
    return load_fragment<false, kColumn, kDepth>(tile, column + threadIdx.x % 8, depth);
  }
}

//@ mma
// One square of a result: a times b, added to what is there or not.
#define MMA(T) \
  template <bool kAdds> \
  DEVICE void mma(real* top, real* bottom, const Fragment<T>& a, const Fragment<T>& b) { \
    UNROLL for (int n = 0; n < 4; n += 2) { \
      asm("mma.sync.aligned.m16n8k16.row.col.f32." #T "." #T ".f32 " \
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" \
          : "=f"(top[n]), "=f"(top[n + 1]), "=f"(bottom[n]), "=f"(bottom[n + 1]) \
          : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[n]), "r"(b.words[n + 1]), \
            "f"(kAdds ? top[n] : 0), "f"(kAdds ? top[n + 1] : 0), "f"(kAdds ? bottom[n] : 0), "f"(kAdds ? bottom[n + 1] : 0)); \
    } \
  }
MMA(f16)
MMA(bf16)

//@ unrolled
// A loop whose index is a constant in each trip, so that it can be part of an instruction.
template <int kValue>
struct Index { static constexpr int value = kValue; };
template <int kCount, typename Body>
DEVICE void unrolled(Body body) {
  if constexpr (kCount > 1) unrolled<kCount - 1>(body);
  body(Index<kCount - 1>{});
}

//@ load_fragments
// The warp's strips of a tile in shared memory, which lie kRowPitch apart.
template <int kRowPitch, typename Matrix, typename T, int kStrips, int kSquares>
DEVICE void load_fragments(const Matrix& tile, int warp_row, Fragment<T> (&fragments)[kStrips][kSquares]) {
  unrolled<kStrips * kSquares>([&](auto square) {
    constexpr int r = decltype(square)::value / kSquares, c = decltype(square)::value % kSquares;
    fragments[r][c] = left_fragment<r, r * kRowPitch, 16 * c>(tile, warp_row);
  });
}

//@ store_fragments
// Rounds a warp's results into its strips of a tile in shared memory, a square of 16 x 16 at a time.
template <int kRowPitch, int kRows, int kColumns, typename Matrix>
DEVICE void store_fragments(const real (&x)[kRows][kColumns], Matrix& tile, unsigned warp_row) {
  Fragment<typename Matrix::Element> fragments[kRows / 2][kColumns / 4];
  to_fragments(x, fragments);
  const unsigned own = Matrix::chunk_at(warp_row + threadIdx.x % 16, threadIdx.x / 16 % 2 * 8);
  UNROLL for (int n = 0; n < kRows * kColumns / 8; ++n) {
    const int strip = n / (kColumns / 4), square = n % (kColumns / 4);
    const unsigned gap = Matrix::chunk_at(strip * kRowPitch, square * 16), within = gap % Matrix::kPanel;
    const unsigned (&words)[4] = fragments[strip][square].words;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 ::"r"(tile.address() + (own ^ within) * 16 + (gap - within) * 16), "r"(words[0]), "r"(words[1]), "r"(words[2]),
                 "r"(words[3]) : "memory");
  }
}

//@ warp_dot
// One warp's part of a dot kDepth long. Its strips lie kRowPitch apart, and its squares kColumnPitch.
template <bool kAdds, bool kTransposed, int kDepth, int kRowPitch, int kColumnPitch, int kRows, int kColumns,
          typename Left, typename Right>
DEVICE void warp_dot(real (&result)[kRows][kColumns], const Left& left, const Right& right, int warp_row, int warp_column) {
  unrolled<kDepth / 16>([&](auto step) {
    constexpr int k = 16 * decltype(step)::value;
    Fragment<typename Right::Element> strips[kRows / 2];
    unrolled<kRows / 2>([&](auto strip) {
      constexpr int r = decltype(strip)::value;
      strips[r] = left_fragment<r, r * kRowPitch, k>(left, warp_row);
    });
    unrolled<kColumns / 4>([&](auto square) {
      constexpr int c = decltype(square)::value;
      const auto b = right_fragment<kTransposed, c * kColumnPitch, k>(right, warp_column);
      UNROLL for (int r = 0; r < kRows / 2; ++r) {
        mma<kAdds || k != 0>(&result[2 * r][4 * c], &result[2 * r + 1][4 * c], strips[r], b);
      }
    });
  });
}

//@ any_differs
// Whether any of a warp's factors is not 1.
template <int kCount>
DEVICE bool any_differs(const real (&factors)[kCount]) {
  bool differs = false;
  UNROLL for (const real factor : factors) differs |= factor != 1;
  return __any_sync(~0u, differs);
}

//@ warpgroup
// The shuffle shows the compiler that all lanes agree, so descriptors stay in uniform registers.
DEVICE unsigned warpgroup() { return __shfl_sync(~0u, threadIdx.x / 128, 0); }

//@ pin
// Keeps the compiler from moving a register's reads and writes past this point.
DEVICE void pin(real& x) { asm volatile("" : "+f"(x)::"memory"); }
template <typename T>
DEVICE void pin(Fragment<T>& x) {
  UNROLL for (unsigned& word : x.words) asm volatile("" : "+r"(word)::"memory");
}
template <typename T, int kCount>
DEVICE void pin(T (&items)[kCount]) {
  UNROLL for (T& item : items) pin(item);
}

//@ begin_dot
template <typename... Registers>
DEVICE void begin_dot(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

//@ begin_fresh_dot
// The result's old values are dead, which frees their registers from their last use on.
template <int kRows, int kColumns, typename... Registers>
DEVICE void begin_fresh_dot(real (&result)[kRows][kColumns], Registers&... registers) {
  UNROLL for (int n = 0; n < kRows * kColumns; ++n) asm volatile("" : "=f"(result[n / kColumns][n % kColumns]));
  begin_dot(registers...);
}

//@ commit_dot
DEVICE void commit_dot() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

//@ await_dot
// The last kPending dots that were started may go on.
template <int kPending, typename Result>
DEVICE void await_dot(Result& result) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  pin(result);
}
