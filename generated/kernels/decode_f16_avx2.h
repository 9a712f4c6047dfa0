/* decode_f16_avx2: the attnc spec 'decode', compiled ahead of time. Generated code: do not edit.
 *
 * It runs on avx2 processors. Build decode_f16_avx2.cpp as C++17 at -O2, with GCC 12 or Clang 14 or later.
 * Compiled with causal = false.
 * Compiled with q_offset = none.
 * Compiled with softcap = none.
 * Compiled with window_left = none.
 * Compiled with window_right = none.
 */
#ifndef ATTNC_KERNEL_decode_f16_avx2
#define ATTNC_KERNEL_decode_f16_avx2

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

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
typedef struct decode_f16_avx2_args {
  attnc_tensor q; /* in: f16[batch, 8, 64], stride 1 on axis 2 */
  attnc_tensor k; /* in: f16[batch, 2, kv_len, 64], stride 1 on axis 3 */
  attnc_tensor v; /* in: f16[batch, 2, kv_len, 64], stride 1 on axis 3 */
  attnc_tensor kv_lengths; /* in: i32[batch], stride 1 on axis 0; from 0 to kv_len */
  attnc_tensor out; /* out: f16[batch, 8, 64], stride 1 on axis 2 */
  attnc_tensor lse; /* out: f32[batch, 8], stride 1 on axis 1 */
  attnc_tensor statistics; /* out: f32[batch, 8, 2], stride 1 on axis 2 */
  double scale;
} decode_f16_avx2_args;

/* Arguments with each tensor's type and rank, and each parameter's default. The caller adds the rest. */
static inline decode_f16_avx2_args decode_f16_avx2_defaults(void) {
  decode_f16_avx2_args args;
  memset(&args, 0, sizeof args);
  args.q.dtype = ATTNC_F16;
  args.q.rank = 3;
  args.k.dtype = ATTNC_F16;
  args.k.rank = 4;
  args.v.dtype = ATTNC_F16;
  args.v.rank = 4;
  args.kv_lengths.dtype = ATTNC_I32;
  args.kv_lengths.rank = 1;
  args.out.dtype = ATTNC_F16;
  args.out.rank = 3;
  args.lse.dtype = ATTNC_F32;
  args.lse.rank = 2;
  args.statistics.dtype = ATTNC_F32;
  args.statistics.rank = 3;
  args.scale = 0.125;
  return args;
}

/* Checks the arguments, runs the kernel, and returns a status. Any number of threads may call it at once. */
int decode_f16_avx2(const decode_f16_avx2_args* args, const attnc_context* context);

/* The bytes of workspace for these shapes and this context, or 0 if they are wrong. Addresses may be null. */
size_t decode_f16_avx2_workspace_size(const decode_f16_avx2_args* args, const attnc_context* context);

/* A status in words, naming the tensor or option at fault. */
const char* decode_f16_avx2_error(int status);

#ifdef __cplusplus
}
#endif

#endif
