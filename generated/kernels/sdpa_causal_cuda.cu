// The attnc spec 'sdpa', for sm_80. Generated code: do not edit.

#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used, used_before_set

namespace attnc_generated {

typedef long long i64;
typedef float real;

#define DEVICE __device__ __forceinline__

#define UNROLL _Pragma("unroll")

#define NO_UNROLL _Pragma("unroll 1")

typedef unsigned char u8;

typedef unsigned short u16;

typedef unsigned long long u64;

#define kInfinity real(__int_as_float(0x7f800000))

DEVICE i64 min(i64 a, i64 b) { return a < b ? a : b; }

DEVICE i64 max(i64 a, i64 b) { return a > b ? a : b; }

DEVICE i64 quotient(i64 a, i64 b) { return unsigned(a) / unsigned(b); }

DEVICE real greater(real a, real b) { return a > b ? a : b; }

// One instruction. It passes over a NaN, which a score's own exponential then brings back.
DEVICE real larger(real a, real b) { return fmax(a, b); }

// With the usual rounding, the optimiser would turn a comparison with it back into one of 64-bit integers.
DEVICE real position(i64 x) { return __ll2float_rd(x); }

// Within two units in the last place. Denormal results become 0.
DEVICE float power_of_two(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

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

DEVICE float fused_decay(float x, float row_max, float scale) {
  const Exponent exponent(row_max, scale);
  return power_of_two(fma(x, exponent.factor, exponent.offset));
}

DEVICE float fused_excess(float row_max, float scale) { return power_of_two(Exponent(row_max, scale).error); }

DEVICE float fused_rescaling(float row_max, float new_max, float scale) {
  const Exponent next(new_max, scale);
  const float factor = power_of_two(fma(row_max, next.factor, next.offset) - Exponent(row_max, scale).error);
  return row_max == new_max ? 1 : factor;
}

DEVICE real decay(real x) { return power_of_two(x * 1.44269504f); }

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

DEVICE u16 bf16_bits(float x) {
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

struct bf16 {
  bf16() = default;
  DEVICE explicit bf16(float x) : bits(bf16_bits(x)) {}
  u16 bits;
};
DEVICE real widen(bf16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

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

template <typename To, typename From>
DEVICE To as(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

#define GUARDED(instruction) "{ .reg .pred holds; setp.ne.b32 holds, %1, 0; @holds " instruction "; }"

template <typename T>
DEVICE void store_if(int holds, void* to, T x) {
  if constexpr (sizeof(T) == 1) {
    asm volatile(GUARDED("st.global.b8 [%0], %2")::"l"(to), "r"(holds), "h"(u16(as<u8>(x))));
  } else if constexpr (sizeof(T) == 2) {
    asm volatile(GUARDED("st.global.b16 [%0], %2")::"l"(to), "r"(holds), "h"(as<u16>(x)));
  } else if constexpr (sizeof(T) == 4) {
    asm volatile(GUARDED("st.global.b32 [%0], %2")::"l"(to), "r"(holds), "r"(as<unsigned>(x)));
  } else if constexpr (sizeof(T) == 8) {
    asm volatile(GUARDED("st.global.b64 [%0], %2")::"l"(to), "r"(holds), "l"(as<u64>(x)));
  } else {
    const ulonglong2 halves = as<ulonglong2>(x);
    asm volatile(GUARDED("st.global.v2.b64 [%0], {%2, %3}")::"l"(to), "r"(holds), "l"(halves.x), "l"(halves.y));
  }
}

// Neighbours that move as one.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Run { T at[kCount]; };

// The values in the type that `like` points to.
template <typename T, int kCount>
DEVICE auto run_of(const T* like, const real (&values)[kCount]) {
  if constexpr (sizeof(T) == 2) {
    Run<unsigned, kCount / 2> words;
    UNROLL for (int n = 0; n < kCount; n += 2) words.at[n / 2] = pack(like, values[n], values[n + 1]);
    return words;
  } else {
    Run<T, kCount> elements;
    UNROLL for (int n = 0; n < kCount; ++n) elements.at[n] = values[n];
    return elements;
  }
}

template <typename T, int kCount>
DEVICE void store_run(T* to, const real (&values)[kCount]) {
  // The compiler would store a struct of four words one at a time.
  if constexpr (sizeof(T) * kCount == 16) {
    *(uint4*)to = as<uint4>(run_of(to, values));
  } else {
    *(decltype(run_of(to, values))*)to = run_of(to, values);
  }
}

// What the lane holds whose number differs from this one's in `bit`.
template <typename T>
DEVICE T exchange(T x, int bit) { return __shfl_xor_sync(~0u, x, bit); }
DEVICE float exchange(float x, int bit) {
  float other;
  asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(x), "r"(bit));
  return other;
}

DEVICE real sum_of_lanes(real x, int lanes) {
  UNROLL for (int bit = 1; bit < lanes; bit *= 2) x += exchange(x, bit);
  return x;
}

template <int kFirst, int kEnd, typename T>
DEVICE T max_across(T x) {
  UNROLL for (int bit = kFirst; bit < kEnd; bit *= 2) x = ::max(x, exchange(x, bit));
  return x;
}

// Bulk copies and a warpgroup's dots read shared memory by another path, which ordinary writes must first be shown to.
DEVICE void fence_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <bool kHasWarpgroupDots>
DEVICE void barrier() {
  if constexpr (kHasWarpgroupDots) fence_shared();
  __syncthreads();
}

// A matrix in shared memory. It is cut into panels of columns, each up to 128 bytes wide and stored row by row. Within
// a row, the 16-byte chunks are permuted by the row's number, so a column of chunks meets every bank once in 8 rows.
template <typename T, int kRows, int kColumns>
struct Tile {
  typedef T Element;
  static constexpr unsigned kChunk = 16 / sizeof(T);
  static constexpr unsigned kChunks = (kColumns + kChunk - 1) / kChunk;
  static constexpr unsigned kPanel = kChunks % 8 == 0 ? 8 : kChunks & -kChunks;

  DEVICE static constexpr unsigned chunk_at(unsigned row, unsigned column) {
    const unsigned chunk = column / kChunk;
    return chunk / kPanel * (kRows * kPanel) + row * kPanel + (chunk % kPanel ^ row / (8 / kPanel) % kPanel);
  }
  DEVICE T& operator()(unsigned row, unsigned column) {
    return kRows == 1 ? ((T*)chunks)[column] : chunks[chunk_at(row, column)].at[column % kChunk];
  }

  DEVICE unsigned address() const { return __cvta_generic_to_shared(chunks); }
  // Of the chunk at (row + rows, column). Where `rows` is a constant, that is a constant past one of a few registers.
  DEVICE unsigned address(unsigned row, unsigned rows, unsigned column) const {
    return address() + chunk_at(row + rows % 8, column) * 16 + rows / 8 * 8 * kPanel * 16;
  }

  // For a warpgroup's dot: where the part from (row, column) on begins, the chunks from one panel to the next and from
  // 8 rows to the next 8, and the permutation.
  DEVICE u64 descriptor(unsigned row, unsigned column) const {
    constexpr u64 kShape = u64(kRows * kPanel) << 16 | u64(8 * kPanel) << 32 | u64(kPanel == 8 ? 1 : kPanel == 4 ? 2 : 3) << 62;
    return kShape >> 32 << 32 | unsigned(kShape) + address() % 0x40000 / 16 + chunk_at(0, column) + row * kPanel;
  }

  Run<T, kChunk> chunks[kRows * kChunks];
};

template <typename T>
DEVICE T& shared_tile(int offset) {
  extern __shared__ __align__(1024) char attnc_shared[];
  return *(T*)(attnc_shared + offset);
}

// Starts copying 16 bytes to an address in shared memory, or zeros if there are none to read.
DEVICE void copy_chunk(unsigned to, const void* from, bool exists) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0) : "memory");
}

// Hidden from the optimiser, which would keep a register for each multiple of the step.
template <typename T>
DEVICE void advance(T*& from, i64 step) { asm("add.s64 %0, %0, %1;" : "+l"(from) : "l"(step * i64(sizeof(T)))); }

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int kPending>
DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory"); }

DEVICE void await_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A warp's part of an operand: 16 rows of 32 bytes.
template <typename T>
struct Fragment { unsigned words[4]; };

template <typename Result, typename T, int kStrips, int kSquares>
DEVICE void to_fragments(const Result& x, Fragment<T> (&fragments)[kStrips][kSquares]) {
  UNROLL for (int n = 0; n < kStrips * kSquares * 4; ++n) {
    const int strip = n / 4 / kSquares, square = n / 4 % kSquares;
    const real* pair = &x[2 * strip + n % 2][4 * square + n % 4 / 2 * 2];
    fragments[strip][square].words[n % 4] = pack((T*)nullptr, pair[0], pair[1]);
  }
}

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

// The warp's strip at the row kRow, from the column kDepth.
template <int kStrip, int kRow, int kDepth, typename Matrix>
DEVICE auto left_fragment(const Matrix& tile, unsigned warp_row) {
  return load_fragment<false, kRow, kDepth>(tile, warp_row + threadIdx.x % 16, threadIdx.x / 16 % 2 * 8);
}
template <int kStrip, int kRow, int kDepth, typename T, int kStrips, int kSquares>
DEVICE auto left_fragment(const Fragment<T> (&fragments)[kStrips][kSquares], unsigned) {
  return fragments[kStrip][kDepth / 16];
}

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

// A loop whose index is a constant in each trip, so that it can be part of an instruction.
template <int kValue>
struct Index { static constexpr int value = kValue; };
template <int kCount, typename Body>
DEVICE void unrolled(Body body) {
  if constexpr (kCount > 1) unrolled<kCount - 1>(body);
  body(Index<kCount - 1>{});
}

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

// Whether any of a warp's factors is not 1.
template <int kCount>
DEVICE bool any_differs(const real (&factors)[kCount]) {
  bool differs = false;
  UNROLL for (const real factor : factors) differs |= factor != 1;
  return __any_sync(~0u, differs);
}

extern "C" __global__ void __launch_bounds__(128)
attnc_sdpa_causal_cuda_Plan1_compute_out(const f16* __restrict__ q, i64 q_stride0, i64 q_stride1, i64 q_stride2,
    const f16* __restrict__ k, i64 k_stride0, i64 k_stride1, i64 k_stride2, const f16* __restrict__ v, i64 v_stride0,
    i64 v_stride1, i64 v_stride2, f16* __restrict__ out, i64 out_stride0, i64 out_stride1, i64 out_stride2,
    real* __restrict__ lse, i64 lse_stride0, i64 lse_stride1, i64 batch, i64 q_len, i64 kv_len, real scale) {
  const int thread = threadIdx.x % 128;  // The remainder tells the optimiser its range.
  const int block_index = blockIdx.x;
  const int thread_row = thread / 32 * 16 + thread % 32 / 4;
  const int thread_column = thread % 4 * 2;
  real row_max[4];
  real highest[4];
  real row_sum[4];
  real acc[4][16];
  real s[4][16];
  auto& q_tile = shared_tile<Tile<f16, 128, 64>>(0);
  real new_max[4];
  real keep[4];
  real keep2[4];
  auto& k_tile = shared_tile<Tile<f16, 64, 64>[2]>(16384);
  auto& v_tile = shared_tile<Tile<f16, 64, 64>[2]>(32768);
  Fragment<f16> s_rounded[2][4];
  int stage;

  const i64 quotient_ = quotient(512, max((q_len + 127) / 128, 1));
  const i64 most_in_section = max(quotient_, 1);
  const i64 quotient2 = quotient(batch * 8 + most_in_section - 1, max(most_in_section, 1));
  const i64 quotient3 = quotient(batch * 8 + quotient2 - 1, max(quotient2, 1));
  const i64 quotient4 = quotient(block_index, max(quotient3 * ((q_len + 127) / 128), 1));
  const i64 within_section = block_index - quotient4 * max(quotient3 * ((q_len + 127) / 128), 1);
  const i64 members = max(min(quotient3, batch * 8 - quotient4 * quotient3), 1);
  const i64 quotient5 = quotient(within_section, max(members, 1));
  const i64 row_tile = quotient5;
  const i64 member = quotient4 * quotient3 + within_section - row_tile * max(members, 1);
  const int h = member % 8;
  const i64 b = member / 8;
  const i64 row0 = (q_len + 127) / 128 * 128 - row_tile * 128 - 128;
  const int row_count = min(q_len - row0, 128);

  // q_tile(row, d)
  {
    auto* from = &q[b * q_stride0 + h * q_stride1 + (row0 + thread / 8) * q_stride2 + thread % 8 * 8];
    UNROLL for (int r = 0; r < 8; ++r) {
      copy_chunk(q_tile.address(thread / 8, r * 16, thread % 8 * 8), from, r * 16 + thread / 8 < row_count);
      advance(from, q_stride2 * 16);
    }
  }

  // row_max(row)
  UNROLL for (int r = 0; r < 4; ++r) {
    row_max[r] = -3.4028235e+38f;
  }

  // highest(row)
  UNROLL for (int r = 0; r < 4; ++r) {
    highest[r] = -3.4028235e+38f;
  }

  // row_sum(row)
  UNROLL for (int r = 0; r < 4; ++r) {
    row_sum[r] = 0.0f;
  }

  // acc(row, e)
  UNROLL for (int r = 0; r < 4; ++r) {
    UNROLL for (int c = 0; c < 16; ++c) {
      acc[r][c] = 0.0f;
    }
  }
  const i64 end = min(kv_len, row0 + row_count + kv_len - q_len);

  if (0 < end) {
    const int next_step = 0;
    const int j_count = min(end - next_step * 64, 64);

    // k_tile(j, d)
    {
      auto* from = &k[b * k_stride0 + h * k_stride1 + (next_step * 64 + thread / 8) * k_stride2 + thread % 8 * 8];
      UNROLL for (int r = 0; r < 4; ++r) {
        copy_chunk(k_tile[0].address(thread / 8, r * 16, thread % 8 * 8), from, r * 16 + thread / 8 < j_count);
        advance(from, k_stride2 * 16);
      }
    }

    // v_tile(j, e)
    {
      auto* from = &v[b * v_stride0 + h * v_stride1 + (next_step * 64 + thread / 8) * v_stride2 + thread % 8 * 8];
      UNROLL for (int r = 0; r < 4; ++r) {
        copy_chunk(v_tile[0].address(thread / 8, r * 16, thread % 8 * 8), from, r * 16 + thread / 8 < j_count);
        advance(from, v_stride2 * 16);
      }
    }
  }
  commit_copies();
  stage = 0;

  NO_UNROLL for (i64 j0 = 0; j0 < end; j0 = j0 + 64) {
    await_copies<0>();
    barrier<false>();

    if (j0 + 64 < end) {
      const i64 next_step = (j0 + 64) / 64;
      const int j_count = min(end - next_step * 64, 64);

      // k_tile(j, d)
      {
        auto* from = &k[b * k_stride0 + h * k_stride1 + (next_step * 64 + thread / 8) * k_stride2 + thread % 8 * 8];
        UNROLL for (int r = 0; r < 4; ++r) {
          copy_chunk(k_tile[(stage == 0 ? 1 : stage - 1)].address(thread / 8, r * 16, thread % 8 * 8), from, r * 16 +
              thread / 8 < j_count);
          advance(from, k_stride2 * 16);
        }
      }

      // v_tile(j, e)
      {
        auto* from = &v[b * v_stride0 + h * v_stride1 + (next_step * 64 + thread / 8) * v_stride2 + thread % 8 * 8];
        UNROLL for (int r = 0; r < 4; ++r) {
          copy_chunk(v_tile[(stage == 0 ? 1 : stage - 1)].address(thread / 8, r * 16, thread % 8 * 8), from, r * 16 +
              thread / 8 < j_count);
          advance(from, v_stride2 * 16);
        }
      }
    }
    commit_copies();
    const int j_count = min(end - j0, 64);

    // s(row, j): dot over d
    warp_dot<false, false, 64, 64, 16>(s, q_tile, k_tile[stage], thread_row / 16 * 16, 0);

    if (!(7.888609e-31f < scale)) {
      // s(row, j)
      UNROLL for (int r = 0; r < 4; ++r) {
        UNROLL for (int c = 0; c < 16; ++c) {
          s[r][c] = s[r][c] * scale;
        }
      }
    }

    if (!(j0 + j_count + q_len - row0 - kv_len - 1 <= 0)) {
      // s(row, j)
      UNROLL for (int r = 0; r < 4; ++r) {
        const int row = r / 2 * 64 + r % 2 * 8;
        UNROLL for (int c = 0; c < 16; ++c) {
          const int j = c / 2 * 8 + c % 2;
          s[r][c] = real(j) <= position(row0 + thread_row + row + kv_len - j0 - thread_column - q_len) ? s[r][c] :
              -kInfinity;
        }
      }
    }

    if (j_count < 64) {
      // s(row, j)
      UNROLL for (int r = 0; r < 4; ++r) {
        UNROLL for (int c = 0; c < 16; ++c) {
          const int j = c / 2 * 8 + c % 2;
          s[r][c] = real(j) < position(j_count - thread_column) ? s[r][c] : -kInfinity;
        }
      }
    }

    // highest(row): max over j
    UNROLL for (int r = 0; r < 4; ++r) {
      real most = highest[r];
      UNROLL for (int c = 0; c < 16; ++c) {
        most = larger(most, s[r][c]);
      }
      most = max_across<1, 4>(most);
      highest[r] = most;
    }

    // new_max(row)
    UNROLL for (int r = 0; r < 4; ++r) {
      new_max[r] = 4.0f < (highest[r] - row_max[r]) * (7.888609e-31f < scale ? scale : 1.0f) ? highest[r] : row_max[r];
    }

    // keep(row)
    UNROLL for (int r = 0; r < 4; ++r) {
      keep[r] = fused_rescaling(row_max[r], new_max[r], 7.888609e-31f < scale ? scale : 1.0f);
    }

    // row_max(row)
    UNROLL for (int r = 0; r < 4; ++r) {
      row_max[r] = new_max[r];
    }

    // s(row, j)
    UNROLL for (int r = 0; r < 4; ++r) {
      UNROLL for (int c = 0; c < 16; ++c) {
        s[r][c] = fused_decay(s[r][c], new_max[r], 7.888609e-31f < scale ? scale : 1.0f);
      }
    }

    // row_sum(row): sum over j
    UNROLL for (int r = 0; r < 4; ++r) {
      real sum = -0.0f;
      UNROLL for (int c = 0; c < 16; ++c) {
        sum = sum + s[r][c];
      }
      row_sum[r] = row_sum[r] * keep[r] + sum;
    }

    // s_rounded(row, j)
    to_fragments(s, s_rounded);

    if (any_differs(keep)) {
      // acc(row, e)
      UNROLL for (int r = 0; r < 4; ++r) {
        UNROLL for (int c = 0; c < 16; ++c) {
          acc[r][c] = acc[r][c] * keep[r];
        }
      }
    }

    // acc(row, e): dot over j
    warp_dot<true, true, 64, 64, 16>(acc, s_rounded, v_tile[stage], thread_row / 16 * 16, 0);
    stage = (stage == 1 ? 0 : stage + 1);
  }

  // row_sum(row)
  UNROLL for (int r = 0; r < 4; ++r) {
    row_sum[r] = sum_of_lanes(row_sum[r], 4);
  }

  // keep2(row)
  UNROLL for (int r = 0; r < 4; ++r) {
    const real value = 7.888609e-31f < scale ? scale : 1.0f;
    keep2[r] = decay((row_max[r] - highest[r]) * value) / fused_excess(row_max[r], value);
  }

  // row_max(row)
  UNROLL for (int r = 0; r < 4; ++r) {
    row_max[r] = highest[r] == -3.4028235e+38f ? -3.4028235e+38f :
        greater(-3.4028235e+38f, highest[r] * (7.888609e-31f < scale ? scale : 1.0f));
  }

  // row_sum(row)
  UNROLL for (int r = 0; r < 4; ++r) {
    row_sum[r] = row_sum[r] * keep2[r];
  }

  // keep2(row)
  UNROLL for (int r = 0; r < 4; ++r) {
    keep2[r] = row_sum[r] == 0.0f ? 0.0f : keep2[r] / row_sum[r];
  }

  // out(row, e)
  UNROLL for (int r = 0; r < 4; ++r) {
    const int row = r / 2 * 64 + r % 2 * 8;
    if (thread_row + row < row_count) {
      UNROLL for (int c = 0; c < 16; c += 2) {
        const int e = c / 2 * 8 + c % 2;
        real run[2];
        UNROLL for (int n = 0; n < 2; ++n) {
          run[n] = keep2[r] == 0.0f ? 0.0f : acc[r][c + n] * keep2[r];
        }
        store_run(&out[b * out_stride0 + h * out_stride1 + (row0 + thread_row + row) * out_stride2 + thread_column + e],
            run);
      }
    }
  }

  // lse(row)
  if (thread_column == 0) {
    UNROLL for (int r = 0; r < 4; ++r) {
      const int row = r / 2 * 64 + r % 2 * 8;
      store_if(thread_row + row < row_count, &lse[b * lse_stride0 + h * lse_stride1 + row0 + thread_row + row],
          (row_sum[r] == 0.0f ? -kInfinity : row_max[r]) + log(row_sum[r]));
    }
  }
  await_all_copies();
}

}  // namespace attnc_generated

// The rest runs on the host, which has a kInfinity of its own.
#undef kInfinity

#include <cuda_runtime.h>
#include <stddef.h>
#include <stdint.h>

#include <cmath>
#include <initializer_list>

#ifndef ATTNC_ABI_1
#define ATTNC_ABI_1

/* The calling convention of every attnc kernel. It is frozen, since the first header that a file includes
 * declares it for the others, whichever attnc wrote them. */

enum {
  ATTNC_F32 = 1,
  ATTNC_F64 = 2,
  ATTNC_F16 = 3,
  ATTNC_BF16 = 4,
  ATTNC_FP8 = 5, /* e4m3 */
  ATTNC_I8 = 6,
  ATTNC_I32 = 7,
  ATTNC_I64 = 8,
  ATTNC_BOOL = 9 /* one byte; anything but zero is true */
};

/* What a kernel returns. With any status but ATTNC_OK or a CUDA error, it has written nothing. */
enum {
  ATTNC_OK = 0,
  ATTNC_BAD_CONTEXT = 1,     /* no arguments, or a thread or split count out of range */
  ATTNC_SMALL_WORKSPACE = 2, /* less than the kernel's workspace_size function asks for */
  ATTNC_OUT_OF_MEMORY = 3,   /* no workspace was given, and none could be allocated */
  ATTNC_UNSUPPORTED_CPU = 4, /* this processor lacks the kernel's instruction set */
  ATTNC_UNSUPPORTED_GPU = 5, /* the kernel has no code for the current GPU, or outgrows its shared memory */
  ATTNC_BAD_TENSOR = 0x1000, /* plus the tensor's place in the arguments: its type, layout or address */
  ATTNC_BAD_VALUES = 0x2000, /* plus the tensor's place: an offset, length or index that it holds */
  ATTNC_BAD_OPTION = 0x3000, /* plus a number: a dimension or parameter that breaks a requirement */
  ATTNC_CUDA_ERROR = 0x10000 /* plus a cudaError_t */
};

/* Strides count elements. Entries past `rank` are ignored. */
typedef struct attnc_tensor {
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[8];
  int64_t strides[8];
} attnc_tensor;

/* Makes a tensor, whose rank is set, a row-major view of `data`. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__)
__attribute__((access(none, 2))) /* or GCC warns that an output is uninitialised */
#endif
static inline void
attnc_row_major(attnc_tensor* tensor, const void* data, const int64_t* shape) {
  tensor->data = (void*)data;
  int64_t stride = 1;
  for (int axis = tensor->rank - 1; axis >= 0; --axis) {
    tensor->shape[axis] = shape[axis];
    tensor->strides[axis] = stride;
    stride *= shape[axis];
  }
}

/* How to run. A null or zeroed context runs on the calling thread, and allocates its own workspace. */
typedef struct attnc_context {
  /* Scratch memory where the tensors are, at any alignment. Its contents never matter. Null makes the kernel
   * allocate it: with malloc, or on a device in the order of the stream. */
  void* workspace;
  size_t workspace_bytes;
  /* The most calls that parallel_for is asked for at once. */
  int64_t threads;
  /* How many parts to cut a reduction into, if its baked-in schedule splits it. 0 keeps that count. */
  int64_t splits;
  /* Calls body(closure, index) for each index in [0, count), on any threads, and returns when all have. */
  void (*parallel_for)(void* user, int64_t count, void (*body)(void* closure, int64_t index), void* closure);
  void* user;
  /* The queue that a device's kernel runs on, such as a CUDA stream. A CPU kernel ignores it. */
  void* stream;
  /* Null, or a word in the device's memory. A device's kernel that meets a bad offset, length or index raises
   * it to ATTNC_BAD_VALUES plus the tensor's place. No kernel clears it. A CPU kernel ignores it. */
  int32_t* status;
  /* Room for later targets. They must be null. */
  void* reserved[3];
} attnc_context;

#endif

/* Types that came later stand outside it, since an older header may have been included first. */
#ifndef ATTNC_E5M2
#define ATTNC_E5M2 10
#endif

/* Named dimensions may have any value, if the tensors agree on it. Outputs may not overlap any other tensor. */
typedef struct sdpa_causal_cuda_args {
  attnc_tensor q; /* in: f16[batch, 8, q_len, 64], stride 1 on axis 3, rows aligned to 16 bytes */
  attnc_tensor k; /* in: f16[batch, 8, kv_len, 64], stride 1 on axis 3, rows aligned to 16 bytes */
  attnc_tensor v; /* in: f16[batch, 8, kv_len, 64], stride 1 on axis 3, rows aligned to 16 bytes */
  attnc_tensor out; /* out: f16[batch, 8, q_len, 64], stride 1 on axis 3, rows aligned to 16 bytes */
  attnc_tensor lse; /* out: f32[batch, 8, q_len], stride 1 on axis 2 */
  double scale;
} sdpa_causal_cuda_args;

namespace attnc_launcher {
namespace {

typedef int64_t i64;
typedef float real;

constexpr i64 kWorkspaceAlignment = 128;

constexpr real kInfinity = __builtin_inf();

inline i64 round_up(i64 a, i64 multiple) { return (a + multiple - 1) / multiple * multiple; }

// The caller learns of an error from the status, so it is not left for their next cudaGetLastError.
inline int status_of(cudaError_t error) {
  if (error == cudaSuccess) return ATTNC_OK;
  cudaGetLastError();
  return ATTNC_CUDA_ERROR + int(error);
}

inline int allocate(void** memory, size_t bytes, const attnc_context& context) {
  const int status = status_of(cudaMallocAsync(memory, bytes, cudaStream_t(context.stream)));
  return status == ATTNC_CUDA_ERROR + int(cudaErrorMemoryAllocation) ? ATTNC_OUT_OF_MEMORY : status;
}

inline int release(void* memory, const attnc_context& context) {
  return status_of(cudaFreeAsync(memory, cudaStream_t(context.stream)));
}

struct Launch {
  const void* kernel;
  i64 blocks;
  unsigned threads;
  int shared_bytes;
  // Whether it may start while the launch before it still runs.
  bool overlaps;
  std::initializer_list<const void*> parameters;
  // Memory that is cleared before it.
  void* zeroed = nullptr;
  i64 zeroed_bytes = 0;
  // If it ends a loop over slabs: the launches in that, the parameter that counts the slabs, and their number.
  int loop = 0;
  i64* slab = nullptr;
  i64 slabs = 0;

  // Each device needs the attribute, so every call sets it. That also finds a GPU that cannot run the kernel.
  int prepare() const {
    const cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    const int status = status_of(error);
    const bool has_no_code = error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction;
    return has_no_code || error == cudaErrorInvalidValue ? ATTNC_UNSUPPORTED_GPU : status;
  }

  int start(cudaStream_t stream, bool follows_launch) const {
    if (const int status = zeroed_bytes > 0 ? status_of(cudaMemsetAsync(zeroed, 0, zeroed_bytes, stream)) : ATTNC_OK) return status;
    if (blocks <= 0) return ATTNC_OK;
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {unsigned(blocks), threads, size_t(shared_bytes), stream, &early,
                                       overlaps && follows_launch && zeroed_bytes == 0};
    return status_of(cudaLaunchKernelExC(&config, kernel, (void**)parameters.begin()));
  }

  // None starts unless all can. Preparing them gives the thread a context, which `encode_maps` needs.
  template <typename Encode>
  static int run_all(const attnc_context& context, std::initializer_list<Launch> launches, Encode encode_maps) {
    for (const Launch& launch : launches) {
      if (const int status = launch.prepare()) return status;
    }
    if (const int status = encode_maps()) return status;
    bool follows_launch = false;
    for (const Launch* next = launches.begin(); next != launches.end();) {
      const Launch& launch = *next++;
      if (const int status = launch.start(cudaStream_t(context.stream), follows_launch)) return status;
      follows_launch = launch.blocks > 0;
      if (launch.loop == 0) continue;
      *launch.slab = (*launch.slab + 1) % launch.slabs;
      if (*launch.slab > 0) next -= launch.loop;
    }
    return ATTNC_OK;
  }
};

inline bool is_extent(i64 n) { return n >= 0 && n <= 1ll << 48; }

// `steps` has a letter for each stride: '1' or '0' if the kernel relies on that value, '*' for any, '+' for any but 0.
// Elements have `bytes`, and each row must start at a multiple of `alignment`. Both are powers of two.
struct Extents { i64 at[8]; };
__attribute__((noinline)) inline bool matches(const attnc_tensor& tensor, int dtype, size_t bytes, size_t alignment,
                                              const char* steps, const Extents& shape) {
  if (tensor.dtype != dtype) return false;
  bool is_empty = false;
  bool is_usable = (size_t(tensor.data) & (alignment - 1)) == 0;
  int axis = 0;
  for (; steps[axis] != 0; ++axis) {
    if (axis >= tensor.rank || tensor.shape[axis] != shape.at[axis]) return false;
    is_empty |= shape.at[axis] == 0;
    if (shape.at[axis] == 1) continue;
    is_usable &= axis + 1 == tensor.rank || (tensor.strides[axis] * bytes & (alignment - 1)) == 0;
    if (steps[axis] == '*') continue;
    is_usable &= steps[axis] == '+' ? tensor.strides[axis] != 0 : tensor.strides[axis] == steps[axis] - '0';
  }
  return axis == tensor.rank && (is_empty || is_usable);
}

// With `needed`, it stops once it knows the size of the workspace.
template <typename Plan>
int run_plan(Plan plan, const attnc_context& context, size_t* needed) {
  if (const int status = plan.check_limits()) return status;
  const size_t used = plan.lay_out(0, context);
  const size_t bytes = used + kWorkspaceAlignment;
  if (needed != nullptr) {
    *needed = bytes;
    return ATTNC_OK;
  }
  if (context.workspace != nullptr && context.workspace_bytes < bytes) return ATTNC_SMALL_WORKSPACE;
  void* own = nullptr;
  if (context.workspace == nullptr && used > 0) {
    if (const int status = allocate(&own, bytes, context)) return status;
  }
  plan.lay_out(round_up(i64(own != nullptr ? own : context.workspace), kWorkspaceAlignment), context);
  const int status = plan.run(context);
  const int released = own != nullptr ? release(own, context) : ATTNC_OK;
  return status != ATTNC_OK ? status : released;
}

struct Arguments {
  const sdpa_causal_cuda_args& args;
  const i64 batch = args.q.shape[0];
  const i64 q_len = args.q.shape[2];
  const i64 kv_len = args.k.shape[2];
  const real scale = real(args.scale);

  __attribute__((noinline)) int check_shapes() const {
    if (!is_extent(batch)) return ATTNC_BAD_TENSOR + 0;
    if (!is_extent(q_len)) return ATTNC_BAD_TENSOR + 0;
    if (!matches(args.q, ATTNC_F16, 2, 16, "***1", {{batch, 8, q_len, 64}})) return ATTNC_BAD_TENSOR + 0;
    if (!is_extent(kv_len)) return ATTNC_BAD_TENSOR + 1;
    if (!matches(args.k, ATTNC_F16, 2, 16, "***1", {{batch, 8, kv_len, 64}})) return ATTNC_BAD_TENSOR + 1;
    if (!matches(args.v, ATTNC_F16, 2, 16, "***1", {{batch, 8, kv_len, 64}})) return ATTNC_BAD_TENSOR + 2;
    if (!matches(args.out, ATTNC_F16, 2, 16, "+++1", {{batch, 8, q_len, 64}})) return ATTNC_BAD_TENSOR + 3;
    if (!matches(args.lse, ATTNC_F32, 4, 4, "++1", {{batch, 8, q_len}})) return ATTNC_BAD_TENSOR + 4;
    if (!(-kInfinity < scale && scale < kInfinity)) return ATTNC_BAD_OPTION + 0;
    return ATTNC_OK;
  }

  // The kernels themselves check offsets, lengths and indices.
  int check_values() const {
    if (args.q.data == nullptr && 0 < batch && 0 < q_len) return ATTNC_BAD_TENSOR + 0;
    if (args.k.data == nullptr && 0 < batch && 0 < kv_len) return ATTNC_BAD_TENSOR + 1;
    if (args.v.data == nullptr && 0 < batch && 0 < kv_len) return ATTNC_BAD_TENSOR + 2;
    if (args.out.data == nullptr && 0 < batch && 0 < q_len) return ATTNC_BAD_TENSOR + 3;
    if (args.lse.data == nullptr && 0 < batch && 0 < q_len) return ATTNC_BAD_TENSOR + 4;
    return ATTNC_OK;
  }
};

struct Plan1 : Arguments {
  int check_limits() const {
    if (!(batch * ((q_len + 127) / 128) * 8 <= 2147483647)) return ATTNC_CUDA_ERROR +
        int(cudaErrorInvalidConfiguration);
    return ATTNC_OK;
  }

  size_t lay_out([[maybe_unused]] size_t workspace, [[maybe_unused]] const attnc_context& context) {
    return 0;
  }

  int run(const attnc_context& context) const {
    return Launch::run_all(context, {
      {(const void*)attnc_generated::attnc_sdpa_causal_cuda_Plan1_compute_out, batch * ((q_len + 127) / 128) * 8, 128,
        49152, false,
        {&args.q.data, &args.q.strides[0], &args.q.strides[1], &args.q.strides[2], &args.k.data, &args.k.strides[0],
        &args.k.strides[1], &args.k.strides[2], &args.v.data, &args.v.strides[0], &args.v.strides[1],
        &args.v.strides[2], &args.out.data, &args.out.strides[0], &args.out.strides[1], &args.out.strides[2],
        &args.lse.data, &args.lse.strides[0], &args.lse.strides[1], &batch, &q_len, &kv_len, &scale}},
    }, [&]() -> int {
      return ATTNC_OK;
    });
  }
};

int dispatch(const sdpa_causal_cuda_args* args, const attnc_context* given, size_t* needed) {
  attnc_context context = given != nullptr ? *given : attnc_context{};
  if (args == nullptr || size_t(context.threads) > 65536 || size_t(context.splits) > 65536) return ATTNC_BAD_CONTEXT;
  if (context.parallel_for == nullptr || context.threads == 0) context.threads = 1;
  const Arguments arguments{*args};
  if (const int status = arguments.check_shapes()) return status;
  if (const int status = needed != nullptr ? ATTNC_OK : arguments.check_values()) return status;
  return run_plan(Plan1{arguments}, context, needed);
}

}  // namespace
}  // namespace attnc_launcher

using attnc_launcher::dispatch;

extern "C" int sdpa_causal_cuda(const sdpa_causal_cuda_args* args, const attnc_context* context) {
  return dispatch(args, context, nullptr);
}

extern "C" size_t sdpa_causal_cuda_workspace_size(const sdpa_causal_cuda_args* args, const attnc_context* context) {
  size_t needed = 0;
  dispatch(args, context, &needed);
  return needed;
}

extern "C" const char* sdpa_causal_cuda_error(int status) {
  if (status > ATTNC_CUDA_ERROR) return cudaGetErrorName(cudaError_t(status - ATTNC_CUDA_ERROR));
  switch (status) {
    case ATTNC_OK: return "done";
    case ATTNC_BAD_CONTEXT: return "'args' is null, or the context's 'threads' or 'splits' is not from 0 to 65536";
    case ATTNC_SMALL_WORKSPACE: return "the workspace is too small";
    case ATTNC_OUT_OF_MEMORY: return "there is no memory for a workspace";
    case ATTNC_UNSUPPORTED_CPU: return "this processor lacks the kernel's instruction set";
    case ATTNC_UNSUPPORTED_GPU: return "the kernel has no code for the current GPU, or needs more shared memory";
    case ATTNC_BAD_TENSOR + 0: return "'q' must be f16[batch, 8, q_len, 64], stride 1 on axis 3, rows aligned to 16 bytes, at an aligned address that is not null";
    case ATTNC_BAD_TENSOR + 1: return "'k' must be f16[batch, 8, kv_len, 64], stride 1 on axis 3, rows aligned to 16 bytes, at an aligned address that is not null";
    case ATTNC_BAD_TENSOR + 2: return "'v' must be f16[batch, 8, kv_len, 64], stride 1 on axis 3, rows aligned to 16 bytes, at an aligned address that is not null";
    case ATTNC_BAD_TENSOR + 3: return "'out' must be f16[batch, 8, q_len, 64], stride 1 on axis 3, rows aligned to 16 bytes, with no stride of 0, at an aligned address that is not null";
    case ATTNC_BAD_TENSOR + 4: return "'lse' must be f32[batch, 8, q_len], stride 1 on axis 2, with no stride of 0, at an aligned address that is not null";
    case ATTNC_BAD_OPTION + 0: return "'scale' must be finite in f32";
    default: return "not a status of this kernel";
  }
}
