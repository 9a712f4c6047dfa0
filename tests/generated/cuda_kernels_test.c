/* Calls the checked-in CUDA kernels from C99, and compares them with a plain loop, on every device. */

#include <cuda_runtime_api.h>

#include "attention_loop.h"
#include "decode_f16_cuda.h"
#include "sdpa_causal_cuda.h"

#define CUDA(call) EXPECT((call) == cudaSuccess)
#define RUN(kernel, args, context) expect_done(kernel##_error(kernel(args, context)), __LINE__)

enum { DECODE_ROWS = 2 * HEADS };

/* The tensors on the current device, as f16, and a stream that the default one does not wait for. */
typedef struct Gpu {
  Data* data;
  cudaStream_t stream;
  void *q, *k, *v, *out, *lse, *statistics, *lengths, *status;
} Gpu;

static void expect_done(const char* outcome, int line) {
  if (strcmp(outcome, "done") != 0) fprintf(stderr, "%s\n", outcome);
  expect(strcmp(outcome, "done") == 0, "ATTNC_OK", __FILE__, line);
}

static void copy(const Gpu* gpu, void* to, const void* from, size_t bytes, enum cudaMemcpyKind kind) {
  CUDA(cudaMemcpyAsync(to, from, bytes, kind, gpu->stream));
  CUDA(cudaStreamSynchronize(gpu->stream));
}

/* Its bytes are all ones, which is NaN in every float type. */
static void* allocate(const Gpu* gpu, size_t bytes) {
  void* memory = NULL;
  CUDA(cudaMalloc(&memory, bytes));
  CUDA(cudaMemsetAsync(memory, 0xff, bytes, gpu->stream));
  return memory;
}

static void* upload_f16(const Gpu* gpu, const float* values, int count) {
  static uint16_t halves[KV_SIZE];
  void* memory = allocate(gpu, count * sizeof *halves);
  to_f16(halves, values, count);
  copy(gpu, memory, halves, count * sizeof *halves, cudaMemcpyHostToDevice);
  return memory;
}

static Gpu open_gpu(int device, Data* data) {
  Gpu gpu = {.data = data};
  CUDA(cudaSetDevice(device));
  CUDA(cudaStreamCreateWithFlags(&gpu.stream, cudaStreamNonBlocking));
  gpu.q = upload_f16(&gpu, data->q, OUT_SIZE);
  gpu.k = upload_f16(&gpu, data->k, KV_SIZE);
  gpu.v = upload_f16(&gpu, data->v, KV_SIZE);
  gpu.out = allocate(&gpu, OUT_SIZE * sizeof(uint16_t));
  gpu.lse = allocate(&gpu, sizeof data->lse);
  gpu.statistics = allocate(&gpu, sizeof(float[DECODE_ROWS][2]));
  gpu.lengths = allocate(&gpu, sizeof(int32_t[2]));
  gpu.status = allocate(&gpu, sizeof(int32_t));
  return gpu;
}

/* Also spoils the outputs on the device. */
static void expect_wanted_on(const Gpu* gpu, int rows) {
  static uint16_t out[OUT_SIZE];
  copy(gpu, out, gpu->out, sizeof out, cudaMemcpyDeviceToHost);
  copy(gpu, gpu->data->lse, gpu->lse, sizeof gpu->data->lse, cudaMemcpyDeviceToHost);
  /* Tensor cores round the weights to f16, which can cost as much again as rounding the output. */
  expect_wanted_f16(gpu->data, out, rows, 2e-3);
  CUDA(cudaMemsetAsync(gpu->out, 0xff, sizeof out, gpu->stream));
  CUDA(cudaMemsetAsync(gpu->lse, 0xff, sizeof gpu->data->lse, gpu->stream));
}

static void set_lengths(const Gpu* gpu, int32_t first, int32_t second) {
  const int32_t lengths[] = {first, second};
  copy(gpu, gpu->lengths, lengths, sizeof lengths, cudaMemcpyHostToDevice);
  attend_one_token(gpu->data, lengths);
}

static decode_f16_cuda_args decode_args(const Gpu* gpu) {
  decode_f16_cuda_args args = decode_f16_cuda_defaults();
  attnc_row_major(&args.q, gpu->q, SHAPE(2, HEADS, WIDTH));
  attnc_row_major(&args.k, gpu->k, SHAPE(2, KV_HEADS, KEYS, WIDTH));
  attnc_row_major(&args.v, gpu->v, SHAPE(2, KV_HEADS, KEYS, WIDTH));
  attnc_row_major(&args.kv_lengths, gpu->lengths, SHAPE(2));
  attnc_row_major(&args.out, gpu->out, SHAPE(2, HEADS, WIDTH));
  attnc_row_major(&args.lse, gpu->lse, SHAPE(2, HEADS));
  attnc_row_major(&args.statistics, gpu->statistics, SHAPE(2, HEADS, 2));
  return args;
}

/* With a few splits, and a dirty workspace at an odd address. */
static attnc_context decode_context(const Gpu* gpu, const decode_f16_cuda_args* args) {
  attnc_context context = {.splits = 3, .stream = gpu->stream};
  context.workspace_bytes = decode_f16_cuda_workspace_size(args, &context);
  context.workspace = (char*)allocate(gpu, context.workspace_bytes + 1) + 1;
  return context;
}

static void prefill_matches_the_loop(const Gpu* gpu) {
  sdpa_causal_cuda_args args = sdpa_causal_cuda_defaults();
  attnc_row_major(&args.q, gpu->q, SHAPE(1, HEADS, ROWS, WIDTH));
  attnc_row_major(&args.k, gpu->k, SHAPE(1, HEADS, KEYS, WIDTH));
  attnc_row_major(&args.v, gpu->v, SHAPE(1, HEADS, KEYS, WIDTH));
  attnc_row_major(&args.out, gpu->out, SHAPE(1, HEADS, ROWS, WIDTH));
  attnc_row_major(&args.lse, gpu->lse, SHAPE(1, HEADS, ROWS));
  attend_causally(gpu->data);
  CUDA(cudaStreamSynchronize(gpu->stream));
  RUN(sdpa_causal_cuda, &args, NULL);
  CUDA(cudaStreamSynchronize(NULL));
  expect_wanted_on(gpu, HEADS * ROWS);

  args.q.shape[2] = args.out.shape[2] = args.lse.shape[2] = 0;
  RUN(sdpa_causal_cuda, &args, NULL);
}

static void decode_matches_the_loop(const Gpu* gpu) {
  const decode_f16_cuda_args args = decode_args(gpu);
  const attnc_context contexts[] = {{.stream = gpu->stream}, decode_context(gpu, &args)};
  set_lengths(gpu, KEYS, 3);
  for (int n = 0; n < 2; ++n) {
    RUN(decode_f16_cuda, &args, &contexts[n]);
    expect_wanted_on(gpu, DECODE_ROWS);
  }
}

static void a_bad_length_raises_the_status_word(const Gpu* gpu) {
  const decode_f16_cuda_args args = decode_args(gpu);
  const attnc_context context = {.splits = 2, .stream = gpu->stream, .status = gpu->status};
  const int32_t lengths[] = {KEYS, KEYS + 1};
  int32_t status = ATTNC_OK;
  copy(gpu, gpu->status, &status, sizeof status, cudaMemcpyHostToDevice);
  copy(gpu, gpu->lengths, lengths, sizeof lengths, cudaMemcpyHostToDevice);
  RUN(decode_f16_cuda, &args, &context);
  copy(gpu, &status, gpu->status, sizeof status, cudaMemcpyDeviceToHost);
  EXPECT(status == ATTNC_BAD_VALUES + 3);
  EXPECT(strstr(decode_f16_cuda_error(status), "'kv_lengths'") != NULL);
}

/* Makes one change to a right call. */
#define EXPECT_STATUS(change, status, text)                      \
  do {                                                           \
    decode_f16_cuda_args args = decode_args(gpu);                \
    attnc_context context = {.stream = gpu->stream};             \
    change;                                                      \
    EXPECT(decode_f16_cuda(&args, &context) == (status));        \
    EXPECT(strstr(decode_f16_cuda_error(status), text) != NULL); \
  } while (0)

static void a_mistake_is_named_and_launches_nothing(const Gpu* gpu) {
  uint16_t out[DECODE_ROWS * WIDTH];
  CUDA(cudaMemsetAsync(gpu->out, 0xff, sizeof out, gpu->stream));
  EXPECT_STATUS(args.q.dtype = ATTNC_F32, ATTNC_BAD_TENSOR + 0, "'q' must be f16[batch, 8, 64]");
  EXPECT_STATUS(args.k.data = (char*)gpu->k + 2, ATTNC_BAD_TENSOR + 1, "rows aligned to 16 bytes");
  EXPECT_STATUS(args.v.strides[2] = WIDTH + 4, ATTNC_BAD_TENSOR + 2, "rows aligned to 16 bytes");
  EXPECT_STATUS(args.kv_lengths.data = NULL, ATTNC_BAD_TENSOR + 3, "not null");
  EXPECT_STATUS(args.scale = NAN, ATTNC_BAD_OPTION + 0, "'scale' must be finite");
  EXPECT_STATUS(context.splits = -1, ATTNC_BAD_CONTEXT, "'splits'");
  EXPECT_STATUS(context.workspace = gpu->lse, ATTNC_SMALL_WORKSPACE, "too small");
  copy(gpu, out, gpu->out, sizeof out, cudaMemcpyDeviceToHost);
  for (int n = 0; n < DECODE_ROWS * WIDTH; ++n) EXPECT(out[n] == 0xffff);
}

static void a_captured_call_follows_new_lengths(const Gpu* gpu) {
  const decode_f16_cuda_args args = decode_args(gpu);
  const attnc_context context = decode_context(gpu, &args);
  cudaGraph_t graph = NULL;
  cudaGraphExec_t replay = NULL;
  CUDA(cudaStreamBeginCapture(gpu->stream, cudaStreamCaptureModeGlobal));
  RUN(decode_f16_cuda, &args, &context);
  CUDA(cudaStreamEndCapture(gpu->stream, &graph));
  CUDA(cudaGraphInstantiateWithFlags(&replay, graph, 0));
  for (int32_t length = 1; length < KEYS; length += 77) {
    set_lengths(gpu, length, KEYS - length);
    CUDA(cudaGraphLaunch(replay, gpu->stream));
    expect_wanted_on(gpu, DECODE_ROWS);
  }
}

static void an_old_gpu_is_refused(const Gpu* gpu) {
  EXPECT_STATUS(context.splits = 2, ATTNC_UNSUPPORTED_GPU, "no code for the current GPU");
}

/* `--unsupported` says that the GPUs are older than the kernels' target. */
int main(int argc, char** argv) {
  static Data data;
  int devices = 0;
  CUDA(cudaGetDeviceCount(&devices));
  EXPECT(devices > 0);
  randomize_inputs(&data);
  for (int device = 0; device < devices; ++device) {
    const Gpu gpu = open_gpu(device, &data);
    if (argc > 1 && strcmp(argv[1], "--unsupported") == 0) {
      an_old_gpu_is_refused(&gpu);
      continue;
    }
    /* This goes first, so that a kernel's first launch is a captured one. */
    a_captured_call_follows_new_lengths(&gpu);
    prefill_matches_the_loop(&gpu);
    decode_matches_the_loop(&gpu);
    a_bad_length_raises_the_status_word(&gpu);
    a_mistake_is_named_and_launches_nothing(&gpu);
    printf("the kernels match on GPU %d\n", device);
  }
  return 0;
}
