// The attnc spec 'sdpa', for avx2. Generated code: do not edit.

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__
#error "this code needs infinities and exact rounding, which -ffast-math and its parts drop"
#elif defined(__clang__)
#pragma clang fp reassociate(off)
#pragma clang diagnostic ignored "-Wpass-failed"  // Sanitizers keep some loops from unrolling.
#endif
#pragma GCC diagnostic ignored "-Wpsabi"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"

typedef __SIZE_TYPE__ size_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;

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
typedef struct sdpa_causal_avx2_args {
  attnc_tensor q; /* in: f32[batch, 8, q_len, 64], stride 1 on axis 3 */
  attnc_tensor k; /* in: f32[batch, 8, kv_len, 64], stride 1 on axis 3 */
  attnc_tensor v; /* in: f32[batch, 8, kv_len, 64], stride 1 on axis 3 */
  attnc_tensor out; /* out: f32[batch, 8, q_len, 64], stride 1 on axis 3 */
  attnc_tensor lse; /* out: f32[batch, 8, q_len], stride 1 on axis 2 */
  double scale;
} sdpa_causal_avx2_args;

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c,tune=znver3"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

namespace attnc_generated {
namespace {

#define UNROLL _Pragma("GCC unroll 32")

typedef int64_t i64;
typedef float real;
constexpr int kLanes = 8;

constexpr i64 kWorkspaceAlignment = 128;

constexpr real kInfinity = __builtin_inf();

inline i64 min(i64 a, i64 b) { return a < b ? a : b; }

inline i64 max(i64 a, i64 b) { return a > b ? a : b; }

inline i64 round_up(i64 a, i64 multiple) { return (a + multiple - 1) / multiple * multiple; }

template <typename T>
inline T lesser(T a, T b) { return a < b ? a : b; }

template <typename T>
inline T greater(T a, T b) { return a > b ? a : b; }

typedef real vreal __attribute__((vector_size(sizeof(real) * kLanes)));

constexpr vreal kLaneNumbers = {0, 1, 2, 3, 4, 5, 6, 7};

typedef decltype(vreal{} < vreal{}) vmask;

typedef unsigned vu32 __attribute__((vector_size(4 * kLanes)));

typedef vu32 vbits;

inline vreal splat(real x) { return x - vreal{}; }

inline vreal positions(i64 first) { return kLaneNumbers + real(first); }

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

__attribute__((noinline)) void transpose(vreal (&square)[kLanes]) { transpose_here(square); }

template <typename Vector>
inline Vector fetch(const void* from) {
  Vector x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

template <typename Vector>
inline void put(void* to, Vector x) { __builtin_memcpy(to, &x, sizeof x); }

template <typename T>
inline vreal load_full(const T* from) {
  typedef T Stored __attribute__((vector_size(sizeof(T) * kLanes)));
  typedef int Widened __attribute__((vector_size(4 * kLanes)));
  if constexpr (sizeof(T) < 4) return __builtin_convertvector(__builtin_convertvector(fetch<Stored>(from), Widened), vreal);
  return __builtin_convertvector(fetch<Stored>(from), vreal);
}

template <typename T>
inline void store_full(T* to, vreal x) {
  typedef T Stored __attribute__((vector_size(sizeof(T) * kLanes)));
  if constexpr (sizeof(T) == 1) {
    constexpr real kRounder = sizeof(real) == 4 ? 0x1.8p23 : 0x1.8p52;  // Its last bit is worth 1.
    x = x == x ? greater(lesser(x, splat(127)), splat(-128)) + kRounder - kRounder : vreal{};
  }
  put(to, __builtin_convertvector(x, Stored));
}

// Lanes from `count` on are zero, and their memory is not touched.
template <typename T>
inline vreal load(const T* from, i64 count = kLanes) {
  if (__builtin_expect(count >= kLanes, 1)) return load_full(from);
  T part[kLanes] = {};
  if (count > 0) __builtin_memcpy(part, from, count * sizeof(T));
  return load_full(&part[0]);
}

template <typename T>
inline void store(T* to, vreal x, i64 count = kLanes) {
  if (__builtin_expect(count >= kLanes, 1)) return store_full(to, x);
  T part[kLanes];
  store_full(&part[0], x);
  if (count > 0) __builtin_memcpy(to, part, count * sizeof(T));
}

// Into the second-level cache, which can have far more misses in flight than the first.
template <i64 kCount, typename T>
inline void prefetch(const T* from) {
  UNROLL for (i64 n = 0; n < kCount; n += 64 / sizeof(T)) __builtin_prefetch(from + n, 0, 2);
}

constexpr int kFractionBits = sizeof(real) == 4 ? 23 : 52;

constexpr int kExponentBias = sizeof(real) == 4 ? 127 : 1023;

// (2^f - 1) / f on [-1/2, 1/2], by a minimax fit with a relative error of 4.4e-7.
inline vreal exp2_parts(vreal f) {
  return (((f * 1.33335387e-3f + 9.66624559e-3f) * f + 5.55050021e-2f) * f + 2.40223513e-1f) * f + 6.93147144e-1f;
}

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

// e^x for x <= 0. What is left near the bottom of the range becomes 0, which keeps slow denormals out of the dots.
inline vreal decay(vreal x) { return x < real((26 - kExponentBias) * 0.693) ? vreal{} : Exponential(x).value(); }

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

// Each worker has its own tiles, and takes the next task whenever it is free, or the next few if they are very many.
struct Job {
  void (*task)(const void* plan, i64 index, i64 worker);
  const void* plan;
  i64 count, share;
  alignas(64) i64 next;

  __attribute__((noinline)) static void work(void* closure, int64_t worker) {
    Job& job = *(Job*)closure;
    for (i64 first; (first = __atomic_fetch_add(&job.next, job.share, __ATOMIC_RELAXED)) < job.count;) {
      for (i64 n = first; n < min(first + job.share, job.count); ++n) job.task(job.plan, n, worker);
    }
  }
};
__attribute__((noinline)) inline void run_tasks(const attnc_context& context, const void* plan, i64 count,
                                                void (*task)(const void*, i64, i64)) {
  Job job = {task, plan, count, count / (512 * context.threads) + 1, 0};
  const i64 workers = min(context.threads, count);
  if (workers > 1) return context.parallel_for(context.user, workers, Job::work, &job);
  Job::work(&job, 0);
}
template <auto kTask, typename Tiles, typename Plan>
void run_tasks(const attnc_context& context, const Plan& plan, i64 count) {
  run_tasks(context, &plan, count, [](const void* address, i64 index, i64 worker) {
    const Plan& own = *(const Plan*)address;
    (own.*kTask)(index, ((Tiles*)own.workers)[worker]);
  });
}

inline int allocate(void** memory, size_t bytes, const attnc_context&) {
  *memory = __builtin_malloc(bytes);
  return *memory != nullptr ? ATTNC_OK : ATTNC_OUT_OF_MEMORY;
}

inline int release(void* memory, const attnc_context&) {
  __builtin_free(memory);
  return ATTNC_OK;
}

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
  const sdpa_causal_avx2_args& args;
  const i64 batch = args.q.shape[0];
  const i64 q_len = args.q.shape[2];
  const i64 kv_len = args.k.shape[2];
  const real scale = real(args.scale);

  const real* const q = (const real*)args.q.data;
  const i64 q_stride0 = args.q.strides[0];
  const i64 q_stride1 = args.q.strides[1];
  const i64 q_stride2 = args.q.strides[2];

  const real* const k = (const real*)args.k.data;
  const i64 k_stride0 = args.k.strides[0];
  const i64 k_stride1 = args.k.strides[1];
  const i64 k_stride2 = args.k.strides[2];

  const real* const v = (const real*)args.v.data;
  const i64 v_stride0 = args.v.strides[0];
  const i64 v_stride1 = args.v.strides[1];
  const i64 v_stride2 = args.v.strides[2];

  real* const out = (real*)args.out.data;
  const i64 out_stride0 = args.out.strides[0];
  const i64 out_stride1 = args.out.strides[1];
  const i64 out_stride2 = args.out.strides[2];

  real* const lse = (real*)args.lse.data;
  const i64 lse_stride0 = args.lse.strides[0];
  const i64 lse_stride1 = args.lse.strides[1];

  __attribute__((noinline)) int check_shapes() const {
    if (!is_extent(batch)) return ATTNC_BAD_TENSOR + 0;
    if (!is_extent(q_len)) return ATTNC_BAD_TENSOR + 0;
    if (!matches(args.q, ATTNC_F32, 4, 4, "***1", {{batch, 8, q_len, 64}})) return ATTNC_BAD_TENSOR + 0;
    if (!is_extent(kv_len)) return ATTNC_BAD_TENSOR + 1;
    if (!matches(args.k, ATTNC_F32, 4, 4, "***1", {{batch, 8, kv_len, 64}})) return ATTNC_BAD_TENSOR + 1;
    if (!matches(args.v, ATTNC_F32, 4, 4, "***1", {{batch, 8, kv_len, 64}})) return ATTNC_BAD_TENSOR + 2;
    if (!matches(args.out, ATTNC_F32, 4, 4, "+++1", {{batch, 8, q_len, 64}})) return ATTNC_BAD_TENSOR + 3;
    if (!matches(args.lse, ATTNC_F32, 4, 4, "++1", {{batch, 8, q_len}})) return ATTNC_BAD_TENSOR + 4;
    if (!(-kInfinity < scale && scale < kInfinity)) return ATTNC_BAD_OPTION + 0;
    return ATTNC_OK;
  }

  __attribute__((noinline)) int check_values() const {
    if (args.q.data == nullptr && 0 < batch && 0 < q_len) return ATTNC_BAD_TENSOR + 0;
    if (args.k.data == nullptr && 0 < batch && 0 < kv_len) return ATTNC_BAD_TENSOR + 1;
    if (args.v.data == nullptr && 0 < batch && 0 < kv_len) return ATTNC_BAD_TENSOR + 2;
    if (args.out.data == nullptr && 0 < batch && 0 < q_len) return ATTNC_BAD_TENSOR + 3;
    if (args.lse.data == nullptr && 0 < batch && 0 < q_len) return ATTNC_BAD_TENSOR + 4;
    return ATTNC_OK;
  }
};

struct Plan1 : Arguments {
  char* workers = nullptr;
  i64 b_extent1 = 0;
  i64 row_tile_extent1 = 0;

  struct alignas(64) Tiles1 {
    alignas(64) real row_max[48];
    alignas(64) real row_sum[48];
    alignas(64) real acc[64][48];
    alignas(64) real s[128][48];
    alignas(64) real q_tile[64][48];
    alignas(64) real new_max[48];
    alignas(64) real keep[48];
    alignas(64) real norm[48];
    alignas(64) real term_by_row[48];
    alignas(64) real term_by_j[128];
  };

  __attribute__((noinline)) void compute_out(i64 task, Tiles1& __restrict tiles) const {
    const i64 b = task / row_tile_extent1 / 8;
    const i64 h = task / row_tile_extent1 % 8;
    const i64 row_tile = task % row_tile_extent1;
    auto& row_max = tiles.row_max;
    auto& row_sum = tiles.row_sum;
    auto& acc = tiles.acc;
    auto& s = tiles.s;
    auto& q_tile = tiles.q_tile;
    auto& new_max = tiles.new_max;
    auto& keep = tiles.keep;
    auto& norm = tiles.norm;
    auto& term_by_row = tiles.term_by_row;
    auto& term_by_j = tiles.term_by_j;
    const i64 row0 = (q_len + 47) / 48 * 48 - row_tile * 48 - 48;
    const i64 row_count = min(q_len - row0, 48);

    // row_max(row); row_sum(row)
    for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
      store(&row_max[row], splat(-3.4028235e+38f));
      store(&row_sum[row], splat(0.0f));
    }

    // acc(e, row)
    for (i64 e = 0; e < 64; ++e) {
      for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
        store(&acc[e][row], splat(0.0f));
      }
    }
    const i64 end = min(kv_len, row0 + row_count + kv_len - q_len);
    const i64 q_base = b * q_stride0 + h * q_stride1;

    // q_tile(d, row)
    for (i64 down = 0; down < round_up(row_count, 24); down += 8) {
      for (i64 across = 0; across < 64; across += 8) {
        vreal square[kLanes];
        for (i64 block = 0; block < kLanes; ++block) {
          const i64 row = min(down + block, row_count - 1), d = across;
          square[block] = load(q + (q_base + (row0 + row) * q_stride2 + d)) * scale;
        }
        transpose(square);
        for (i64 block = 0; block < min(kLanes, 64 - across); ++block) {
          const i64 row = down, d = across + block;
          store(&q_tile[d][row], square[block]);
        }
      }
    }
    const i64 k_base = b * k_stride0 + h * k_stride1;
    const i64 v_base = b * v_stride0 + h * v_stride1;
    const i64 k_base2 = b * k_stride0 + h * k_stride1;

    // term_by_row(row)
    for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
      store(&term_by_row[row], -positions(row));
    }
    const i64 v_base2 = b * v_stride0 + h * v_stride1;

    for (i64 j0 = 0; j0 < end; j0 += 128) {
      const i64 j_count = min(end - j0, 128);

      // s(j, row): dot over d
      for (i64 row_block = 0; row_block < row_count; row_block += 24) {
        for (i64 j_block = 0; j_block < j_count; j_block += 4) {
          if (row_block == 0) {
            UNROLL for (i64 down = 0; down < 4; ++down) {
              const i64 j = min(j_block + down, j_count - 1);
              prefetch<64>(v + (v_base + (j0 + j) * v_stride2));
              prefetch<64>(k + (k_base2 + (j0 + j + 128) * k_stride2));
            }
          }
          vreal sums[4][3] = {};
          for (i64 d = 0; d < 64; ++d) {
            vreal vectors[3];
            UNROLL for (i64 across = 0; across < 3; ++across) {
              const i64 row = row_block + across * kLanes;
              vectors[across] = load(&q_tile[d][row]);
            }
            UNROLL for (i64 down = 0; down < 4; ++down) {
              const i64 j = min(j_block + down, j_count - 1);
              const vreal factor = splat(k[k_base + (j0 + j) * k_stride2 + d]);
              UNROLL for (i64 across = 0; across < 3; ++across) sums[down][across] += factor * vectors[across];
            }
          }
          UNROLL for (i64 down = 0; down < 4; ++down) {
            const i64 j = j_block + down;
            if (j >= j_count) break;
            UNROLL for (i64 across = 0; across < 3; ++across) {
              const i64 row = row_block + across * kLanes;
              store(&s[j][row], sums[down][across]);
            }
          }
        }
      }

      if (!(j0 + j_count + q_len - row0 - kv_len - 1 <= 0)) {
        // term_by_j(j)
        for (i64 j = 0; j < j_count; j += 8) {
          store(&term_by_j[j], -positions(j) + real(row0 + kv_len - j0 - q_len));
        }

        // s(j, row)
        for (i64 j = 0; j < j_count; ++j) {
          for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
            store(&s[j][row], load(&term_by_row[row]) <= term_by_j[j] ? load(&s[j][row]) : splat(-kInfinity));
          }
        }
      }

      // new_max(row): max over j
      for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
        vreal running = splat(-kInfinity);
        for (i64 j = 0; j < j_count; ++j) {
          running = greater(load(&s[j][row]), running);
        }
        store(&new_max[row], greater(load(&row_max[row]), running));
      }

      // keep(row); row_max(row)
      for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
        store(&keep[row], decay(load(&row_max[row]) - load(&new_max[row])));
        store(&row_max[row], load(&new_max[row]));
      }

      // s(j, row); row_sum(row): sum over j
      for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
        vreal running = {};
        for (i64 j = 0; j < j_count; ++j) {
          store(&s[j][row], decay(load(&s[j][row]) - load(&new_max[row])));
          running += load(&s[j][row]);
        }
        store(&row_sum[row], load(&row_sum[row]) * load(&keep[row]) + running);
      }

      // acc(e, row): dot over j
      for (i64 row_block = 0; row_block < row_count; row_block += 24) {
        for (i64 e_block = 0; e_block < 64; e_block += 4) {
          vreal sums[4][3] = {};
          for (i64 j = 0; j < j_count; ++j) {
            vreal vectors[3];
            UNROLL for (i64 across = 0; across < 3; ++across) {
              const i64 row = row_block + across * kLanes;
              vectors[across] = load(&s[j][row]);
            }
            UNROLL for (i64 down = 0; down < 4; ++down) {
              const i64 e = e_block + down;
              const vreal factor = splat(v[v_base2 + (j0 + j) * v_stride2 + e]);
              UNROLL for (i64 across = 0; across < 3; ++across) sums[down][across] += factor * vectors[across];
            }
          }
          UNROLL for (i64 down = 0; down < 4; ++down) {
            const i64 e = e_block + down;
            UNROLL for (i64 across = 0; across < 3; ++across) {
              const i64 row = row_block + across * kLanes;
              store(&acc[e][row], load(&acc[e][row]) * load(&keep[row]) + sums[down][across]);
            }
          }
        }
      }
    }

    // norm(row)
    for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
      store(&norm[row], load(&row_sum[row]) == 0.0f ? splat(0.0f) : 1.0f / load(&row_sum[row]));
    }
    const i64 out_base = b * out_stride0 + h * out_stride1;

    // out(row, e)
    for (i64 across = 0; across < round_up(row_count, 24); across += 8) {
      for (i64 down = 0; down < 64; down += 8) {
        vreal square[kLanes];
        for (i64 block = 0; block < kLanes; ++block) {
          const i64 e = min(down + block, 64 - 1), row = across;
          square[block] = load(&norm[row]) == 0.0f ? splat(0.0f) : load(&acc[e][row]) * load(&norm[row]);
        }
        transpose(square);
        for (i64 block = 0; block < min(kLanes, row_count - across); ++block) {
          const i64 e = down, row = across + block;
          store(out + (out_base + (row0 + row) * out_stride2 + e), square[block]);
        }
      }
    }
    const i64 lse_base = b * lse_stride0 + h * lse_stride1 + row0;

    // lse(row)
    for (i64 row = 0; row < round_up(row_count, 24); row += 8) {
      store(lse + (lse_base + row), (load(&row_sum[row]) == 0.0f ? splat(-kInfinity) : load(&row_max[row])) +
          log(load(&row_sum[row])), row_count - row);
    }
  }

  int check_limits() const {
    return ATTNC_OK;
  }

  size_t lay_out([[maybe_unused]] size_t workspace, [[maybe_unused]] const attnc_context& context) {
    workers = (char*)(workspace + 0);
    return 0 + context.threads * sizeof(Tiles1);
  }

  __attribute__((noinline)) int run(const attnc_context& context) {
    b_extent1 = max(b_extent1, batch);
    row_tile_extent1 = max(row_tile_extent1, (q_len + 47) / 48);
    run_tasks<&Plan1::compute_out, Tiles1>(context, *this, b_extent1 * 8 * row_tile_extent1);
    return ATTNC_OK;
  }
};

int dispatch(const sdpa_causal_avx2_args* args, const attnc_context* given, size_t* needed) {
  attnc_context context = given != nullptr ? *given : attnc_context{};
  if (args == nullptr || size_t(context.threads) > 65536 || size_t(context.splits) > 65536) return ATTNC_BAD_CONTEXT;
  if (context.parallel_for == nullptr || context.threads == 0) context.threads = 1;
  const Arguments arguments{*args};
  if (const int status = arguments.check_shapes()) return status;
  if (const int status = needed != nullptr ? ATTNC_OK : arguments.check_values()) return status;
  return run_plan(Plan1{arguments}, context, needed);
}

}  // namespace
}  // namespace attnc_generated

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

using attnc_generated::dispatch;

static bool attnc_cpu_fits() {
#ifndef ATTNC_JIT
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") &&
         __builtin_cpu_supports("fma");
#endif
  return true;
}

extern "C" int sdpa_causal_avx2(const sdpa_causal_avx2_args* args, const attnc_context* context) {
  if (!attnc_cpu_fits()) return ATTNC_UNSUPPORTED_CPU;
  return dispatch(args, context, nullptr);
}

extern "C" size_t sdpa_causal_avx2_workspace_size(const sdpa_causal_avx2_args* args, const attnc_context* context) {
  if (!attnc_cpu_fits()) return 0;
  size_t needed = 0;
  dispatch(args, context, &needed);
  return needed;
}

extern "C" const char* sdpa_causal_avx2_error(int status) {
  switch (status) {
    case ATTNC_OK: return "done";
    case ATTNC_BAD_CONTEXT: return "'args' is null, or the context's 'threads' or 'splits' is not from 0 to 65536";
    case ATTNC_SMALL_WORKSPACE: return "the workspace is too small";
    case ATTNC_OUT_OF_MEMORY: return "there is no memory for a workspace";
    case ATTNC_UNSUPPORTED_CPU: return "this processor lacks the kernel's instruction set";
    case ATTNC_UNSUPPORTED_GPU: return "the kernel has no code for the current GPU, or needs more shared memory";
    case ATTNC_BAD_TENSOR + 0: return "'q' must be f32[batch, 8, q_len, 64], stride 1 on axis 3, at an aligned address that is not null";
    case ATTNC_BAD_TENSOR + 1: return "'k' must be f32[batch, 8, kv_len, 64], stride 1 on axis 3, at an aligned address that is not null";
    case ATTNC_BAD_TENSOR + 2: return "'v' must be f32[batch, 8, kv_len, 64], stride 1 on axis 3, at an aligned address that is not null";
    case ATTNC_BAD_TENSOR + 3: return "'out' must be f32[batch, 8, q_len, 64], stride 1 on axis 3, with no stride of 0, at an aligned address that is not null";
    case ATTNC_BAD_TENSOR + 4: return "'lse' must be f32[batch, 8, q_len], stride 1 on axis 2, with no stride of 0, at an aligned address that is not null";
    case ATTNC_BAD_OPTION + 0: return "'scale' must be finite in f32";
    default: return "not a status of this kernel";
  }
}
