// The matrix instructions.
//
// A result is an array [2 * strips][4 * squares]. Of each 16 x 16 square, lane 4g + t holds rows g and g + 8, at the
// columns 2t, 2t + 1, 2t + 8 and 2t + 9.

//@ HALF bf16
#define HALF "bf16"

//@ HALF
#define HALF "f16"

//@ Half bf16
typedef bf16 Half;

//@ Half
typedef f16 Half;

//@ Fragment
// A warp's 16 x 16 square of an operand.
struct Fragment { unsigned words[4]; };

//@ to_fragments
template <typename Result, int kStrips, int kSquares>
DEVICE void to_fragments(const Result& x, Fragment (&fragments)[kStrips][kSquares]) {
  UNROLL for (int n = 0; n < kStrips * kSquares * 4; ++n) {
    const int strip = n / 4 / kSquares, square = n / 4 % kSquares;
    const real* pair = &x[2 * strip + n % 2][4 * square + n % 4 / 2 * 2];
    fragments[strip][square].words[n % 4] = pack((Half*)nullptr, pair[0], pair[1]);
  }
}

//@ load_fragment
// Each lane names one row of one of the four 8 x 8 quarters.
template <bool kTransposed>
DEVICE Fragment load_fragment(unsigned address) {
  Fragment x;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.words[0]), "=r"(x.words[1]), "=r"(x.words[2]), "=r"(x.words[3]) : "r"(address) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x.words[0]), "=r"(x.words[1]), "=r"(x.words[2]), "=r"(x.words[3]) : "r"(address) : "memory");
  }
  return x;
}

//@ left_fragment
// The square at (warp_row + row, k).
template <typename Matrix>
DEVICE Fragment left_fragment(const Matrix& tile, int warp_row, int row, int k) {
  return load_fragment<false>(tile.address(warp_row + threadIdx.x % 16, threadIdx.x / 16 % 2 * 8, row, k));
}

//@ right_fragment
// The square at (k, warp_column + column). Unless it is transposed, the tile has a row for each of those columns.
template <bool kTransposed, typename Matrix>
DEVICE Fragment right_fragment(const Matrix& tile, int warp_column, int column, int k) {
  const unsigned lane_k = threadIdx.x / 8 % 2 * 8;
  const unsigned lane_column = warp_column + threadIdx.x / 16 % 2 * 8;
  return load_fragment<kTransposed>(kTransposed ? tile.address(lane_k + threadIdx.x % 8, lane_column, k, column)
                                                : tile.address(lane_column + threadIdx.x % 8, lane_k, column, k));
}

//@ mma
// Adds a times b to one square of a result.
template <typename Result>
DEVICE void mma(Result& d, int strip, int square, const Fragment& a, const Fragment& b) {
  UNROLL for (int n = 0; n < 4; n += 2) {
    real* top = &d[2 * strip][4 * square + n];
    real* bottom = &d[2 * strip + 1][4 * square + n];
    asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF "." HALF ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(top[0]), "+f"(top[1]), "+f"(bottom[0]), "+f"(bottom[1])
        : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[n]), "r"(b.words[n + 1]));
  }
}

//@ warpgroup
// The shuffle shows the compiler that all lanes agree, so descriptors stay in uniform registers.
DEVICE unsigned warpgroup() { return __shfl_sync(~0u, threadIdx.x / 128, 0); }

//@ pin
// Keeps the compiler from moving a register's reads and writes past this point.
DEVICE void pin(real& x) { asm volatile("" : "+f"(x)::"memory"); }
DEVICE void pin(Fragment& x) {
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

//@ commit_dot
DEVICE void commit_dot() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

//@ await_dot
template <int kPending, typename Result>
DEVICE void await_dot(Result& result) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  pin(result);
}
