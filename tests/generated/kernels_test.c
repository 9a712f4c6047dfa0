/* Calls the checked-in kernels from C99, and compares them with a plain loop. */

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "attention_loop.h"
#include "decode_f16_avx2.h"
#include "gated_delta_avx2.h"
#include "paged_neon.h"
#include "sdpa_causal_avx2.h"
#include "sdpa_training_avx2.h"
#include "varlen_sse2.h"

/* Sets the wanted rows for two causal sequences that lie end to end. */
static void attend_packed(Data* data, const int32_t* q_offsets, const int32_t* starts,
                          const int32_t* lengths) {
  for (int i = 0; i < ROWS; ++i) {
    const int b = i >= q_offsets[1];
    const int visible = lengths[b] - (q_offsets[b + 1] - 1 - i);
    for (int h = 0; h < HEADS; ++h)
      attend(data, i * HEADS + h, (starts[b] * KV_HEADS + h / GROUP) * WIDTH, KV_HEADS * WIDTH, visible);
  }
}

enum { THREADS = 3 };

typedef struct Job {
  void (*body)(void*, int64_t);
  void* closure;
  int64_t index;
  pthread_t thread;
} Job;

static void* run_job(void* job) {
  const Job* own = job;
  own->body(own->closure, own->index);
  return NULL;
}

static void thread_each(void* calls, int64_t count, void (*body)(void*, int64_t), void* closure) {
  Job jobs[THREADS];
  EXPECT(count <= THREADS);
  ++*(int*)calls;
  for (int64_t n = 0; n < count; ++n) {
    jobs[n] = (Job){.body = body, .closure = closure, .index = n};
    EXPECT(pthread_create(&jobs[n].thread, NULL, run_job, &jobs[n]) == 0);
  }
  for (int64_t n = 0; n < count; ++n) pthread_join(jobs[n].thread, NULL);
}

/* Runs a kernel with no context, then on threads with a dirty, odd workspace, and does `check` after each. */
#define RUN_BOTH_WAYS(kernel, args, check)                                                     \
  do {                                                                                         \
    EXPECT(kernel(args, NULL) == ATTNC_OK);                                                    \
    check;                                                                                     \
    int calls = 0;                                                                             \
    attnc_context context = {.threads = THREADS, .parallel_for = thread_each, .user = &calls}; \
    context.workspace_bytes = kernel##_workspace_size(args, &context);                         \
    char* memory = malloc(context.workspace_bytes + 1);                                        \
    context.workspace = memset(memory + 1, 0xff, context.workspace_bytes);                     \
    EXPECT(kernel(args, &context) == ATTNC_OK && calls > 0);                                   \
    check;                                                                                     \
    free(memory);                                                                              \
    puts(#kernel " matches");                                                                  \
  } while (0)

static varlen_sse2_args varlen_args(Data* data, const int32_t* q_offsets, const int32_t* kv_offsets) {
  varlen_sse2_args args = varlen_sse2_defaults();
  attnc_row_major(&args.q, data->q, SHAPE(ROWS, HEADS, WIDTH));
  attnc_row_major(&args.k, data->k, SHAPE(KEYS, KV_HEADS, WIDTH));
  attnc_row_major(&args.v, data->v, SHAPE(KEYS, KV_HEADS, WIDTH));
  attnc_row_major(&args.q_offsets, q_offsets, SHAPE(3));
  attnc_row_major(&args.kv_offsets, kv_offsets, SHAPE(3));
  attnc_row_major(&args.out, data->out, SHAPE(ROWS, HEADS, WIDTH));
  attnc_row_major(&args.lse, data->lse, SHAPE(ROWS, HEADS));
  return args;
}

static void varlen_matches_the_loop(Data* data) {
  const int32_t q_offsets[] = {0, 2, ROWS}, kv_offsets[] = {0, 23, KEYS}, lengths[] = {23, KEYS - 23};
  const varlen_sse2_args args = varlen_args(data, q_offsets, kv_offsets);
  attend_packed(data, q_offsets, kv_offsets, lengths);
  RUN_BOTH_WAYS(varlen_sse2, &args, expect_wanted(data, ROWS * HEADS, 2e-5));
}

/* Makes one change to a right call. */
#define EXPECT_STATUS(change, status, text)                  \
  do {                                                       \
    varlen_sse2_args args = right;                           \
    attnc_context context = {0};                             \
    change;                                                  \
    EXPECT(varlen_sse2(&args, &context) == (status));        \
    EXPECT(strstr(varlen_sse2_error(status), text) != NULL); \
  } while (0)

static void a_mistake_is_named_and_writes_nothing(Data* data) {
  const int32_t offsets[] = {0, 2, ROWS};
  int32_t falling[] = {0, 9, 8}, too_far[] = {0, 2, KEYS + 1};
  const varlen_sse2_args right = varlen_args(data, offsets, offsets);
  memset(data->out, 0, sizeof data->out);
  EXPECT_STATUS(args.q.dtype = ATTNC_F16, ATTNC_BAD_TENSOR + 0, "'q' must be f32[total_q, 8, 64]");
  EXPECT_STATUS(args.q.shape[0] = -1, ATTNC_BAD_TENSOR + 0, "'q'");
  EXPECT_STATUS(args.k.rank = 4, ATTNC_BAD_TENSOR + 1, "'k'");
  EXPECT_STATUS(args.k.strides[2] = 2, ATTNC_BAD_TENSOR + 1, "stride 1 on axis 2");
  EXPECT_STATUS(args.v.shape[0] = KEYS - 1, ATTNC_BAD_TENSOR + 2, "'v' must be f32[total_kv, 2, 64]");
  EXPECT_STATUS(args.v.data = (char*)data->v + 1, ATTNC_BAD_TENSOR + 2, "aligned");
  EXPECT_STATUS(args.q_offsets.data = NULL, ATTNC_BAD_TENSOR + 3, "not null");
  EXPECT_STATUS(args.lse.strides[0] = 0, ATTNC_BAD_TENSOR + 6, "no stride of 0");
  EXPECT_STATUS(args.q_offsets.data = falling, ATTNC_BAD_VALUES + 3, "'q_offsets' must be offsets");
  EXPECT_STATUS(args.kv_offsets.data = too_far, ATTNC_BAD_VALUES + 4, "at or before total_kv");
  EXPECT_STATUS(args.scale = NAN, ATTNC_BAD_OPTION + 0, "'scale' must be finite");
  EXPECT_STATUS(context.threads = -1, ATTNC_BAD_CONTEXT, "'threads'");
  EXPECT_STATUS(context.splits = 65537, ATTNC_BAD_CONTEXT, "'splits'");
  EXPECT_STATUS(context.workspace = data->wanted, ATTNC_SMALL_WORKSPACE, "too small");
  EXPECT(varlen_sse2(NULL, NULL) == ATTNC_BAD_CONTEXT);
  EXPECT(strcmp(varlen_sse2_error(-1), "not a status of this kernel") == 0);
  for (int n = 0; n < OUT_SIZE; ++n) EXPECT(data->out[n] == 0);
}

static void a_workspace_is_sized_from_shapes_alone(Data* data) {
  varlen_sse2_args args = varlen_args(data, NULL, NULL);
  EXPECT(varlen_sse2_workspace_size(&args, NULL) > 0);
  args.v.shape[0] = 1;
  EXPECT(varlen_sse2_workspace_size(&args, NULL) == 0);
}

#ifdef __aarch64__

static void paged_matches_the_loop(Data* data) {
  const int32_t q_offsets[] = {0, 1, ROWS}, starts[] = {96, 0}, lengths[] = {50, 83};
  const int32_t table[2][6] = {{6, 7, 8, 9, -1, -1}, {0, 1, 2, 3, 4, 5}};
  paged_neon_args args = paged_neon_defaults();
  attnc_row_major(&args.q, data->q, SHAPE(ROWS, HEADS, WIDTH));
  attnc_row_major(&args.q_offsets, q_offsets, SHAPE(3));
  attnc_row_major(&args.k_pages, data->k, SHAPE(KEYS / 16, 16, KV_HEADS, WIDTH));
  attnc_row_major(&args.v_pages, data->v, SHAPE(KEYS / 16, 16, KV_HEADS, WIDTH));
  attnc_row_major(&args.kv_lengths, lengths, SHAPE(2));
  attnc_row_major(&args.page_table, table, SHAPE(2, 6));
  attnc_row_major(&args.out, data->out, SHAPE(ROWS, HEADS, WIDTH));
  attnc_row_major(&args.lse, data->lse, SHAPE(ROWS, HEADS));
  attend_packed(data, q_offsets, starts, lengths);
  RUN_BOTH_WAYS(paged_neon, &args, expect_wanted(data, ROWS * HEADS, 2e-5));
}

#else

static void sdpa_matches_the_loop(Data* data) {
  sdpa_causal_avx2_args args = sdpa_causal_avx2_defaults();
  attnc_row_major(&args.q, data->q, SHAPE(1, HEADS, ROWS, WIDTH));
  attnc_row_major(&args.k, data->k, SHAPE(1, HEADS, KEYS, WIDTH));
  attnc_row_major(&args.v, data->v, SHAPE(1, HEADS, KEYS, WIDTH));
  attnc_row_major(&args.out, data->out, SHAPE(1, HEADS, ROWS, WIDTH));
  attnc_row_major(&args.lse, data->lse, SHAPE(1, HEADS, ROWS));
  attend_causally(data);
  RUN_BOTH_WAYS(sdpa_causal_avx2, &args, expect_wanted(data, HEADS * ROWS, 2e-5));
}

static void decode_matches_the_loop(Data* data) {
  static uint16_t q[OUT_SIZE], k[KV_SIZE], v[KV_SIZE], out[OUT_SIZE];
  const int32_t lengths[] = {KEYS, 3};
  float statistics[2][HEADS][2];
  to_f16(q, data->q, OUT_SIZE);
  to_f16(k, data->k, KV_SIZE);
  to_f16(v, data->v, KV_SIZE);
  decode_f16_avx2_args args = decode_f16_avx2_defaults();
  attnc_row_major(&args.q, q, SHAPE(2, HEADS, WIDTH));
  attnc_row_major(&args.k, k, SHAPE(2, KV_HEADS, KEYS, WIDTH));
  attnc_row_major(&args.v, v, SHAPE(2, KV_HEADS, KEYS, WIDTH));
  attnc_row_major(&args.kv_lengths, lengths, SHAPE(2));
  attnc_row_major(&args.out, out, SHAPE(2, HEADS, WIDTH));
  attnc_row_major(&args.lse, data->lse, SHAPE(2, HEADS));
  attnc_row_major(&args.statistics, statistics, SHAPE(2, HEADS, 2));
  attend_one_token(data, lengths);
  RUN_BOTH_WAYS(decode_f16_avx2, &args, expect_wanted_f16(data, out, 2 * HEADS, 1e-3));
}

/* The sum of the outputs of a causal sequence, each times its weight. */
static double loss_of(Data* data, const float* weights) {
  double loss = 0;
  attend_causally(data);
  for (int n = 0; n < OUT_SIZE; ++n) loss += data->wanted[n] * weights[n];
  return loss;
}

static void expect_slope(Data* data, const float* weights, float* element, float gradient) {
  const float step = 1.0F / 1024;
  *element += step;
  const double above = loss_of(data, weights);
  *element -= 2 * step;
  const double below = loss_of(data, weights);
  *element += step;
  EXPECT(fabs(gradient - (above - below) / (2 * step)) <= 1e-5);
}

static void gradients_match_the_slopes_of_the_loop(Data* data) {
  static float grad_out[OUT_SIZE], grad_q[OUT_SIZE], grad_k[KV_SIZE], grad_v[KV_SIZE];
  const int64_t* queries = SHAPE(1, HEADS, ROWS, WIDTH);
  const int64_t* keys = SHAPE(1, HEADS, KEYS, WIDTH);
  randomize(grad_out, OUT_SIZE, 4);
  sdpa_training_avx2_args args = sdpa_training_avx2_defaults();
  attnc_row_major(&args.q, data->q, queries);
  attnc_row_major(&args.k, data->k, keys);
  attnc_row_major(&args.v, data->v, keys);
  attnc_row_major(&args.grad_out, grad_out, queries);
  attnc_row_major(&args.out, data->out, queries);
  attnc_row_major(&args.lse, data->lse, queries);
  attnc_row_major(&args.grad_q, grad_q, queries);
  attnc_row_major(&args.grad_k, grad_k, keys);
  attnc_row_major(&args.grad_v, grad_v, keys);
  attend_causally(data);
  RUN_BOTH_WAYS(sdpa_training_avx2, &args, expect_wanted(data, HEADS * ROWS, 2e-5));
  expect_slope(data, grad_out, &data->q[OUT_SIZE / 3], grad_q[OUT_SIZE / 3]);
  expect_slope(data, grad_out, &data->k[KV_SIZE / 3], grad_k[KV_SIZE / 3]);
  expect_slope(data, grad_out, &data->v[KV_SIZE / 3], grad_v[KV_SIZE / 3]);
}

#endif

#ifndef __aarch64__
/* Two tokens with the same key. The second halves the state, and moves its value a quarter of the way to 8.
 */
static void the_delta_rule_updates_its_state_in_place(void) {
  static float keys[2][2][64], values[2][4][64], out[2][4][64], state[4][64][64], gate[2][4], beta[2][4];
  keys[0][0][0] = keys[1][0][0] = 3;
  values[0][0][5] = 4, values[1][0][5] = 8;
  gate[1][0] = logf(0.5F);
  beta[0][0] = 1, beta[1][0] = 0.25F;
  const int64_t key_shape[] = {1, 2, 2, 64}, value_shape[] = {1, 2, 4, 64}, state_shape[] = {1, 4, 64, 64};
  gated_delta_avx2_args args = gated_delta_avx2_defaults();
  attnc_row_major(&args.q, keys, key_shape);
  attnc_row_major(&args.k, keys, key_shape);
  attnc_row_major(&args.v, values, value_shape);
  attnc_row_major(&args.gate, gate, value_shape);
  attnc_row_major(&args.beta, beta, value_shape);
  attnc_row_major(&args.out, out, value_shape);
  attnc_row_major(&args.state, state, state_shape);
  attnc_row_major(&args.next_state, state, state_shape);
  EXPECT(gated_delta_avx2(&args, NULL) == ATTNC_OK);
  EXPECT(fabsf(state[0][0][5] - 3.5F) < 1e-5F && fabsf(out[1][0][5] - 3.5F / 8) < 1e-5F);
}
#endif

int main(void) {
  static Data data;
  randomize_inputs(&data);
  varlen_matches_the_loop(&data);
  a_mistake_is_named_and_writes_nothing(&data);
  a_workspace_is_sized_from_shapes_alone(&data);
#ifdef __aarch64__
  paged_matches_the_loop(&data);
#else
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    sdpa_matches_the_loop(&data);
    decode_matches_the_loop(&data);
    gradients_match_the_slopes_of_the_loop(&data);
    the_delta_rule_updates_its_state_in_place();
  } else {
    EXPECT(sdpa_causal_avx2(NULL, NULL) == ATTNC_UNSUPPORTED_CPU);
    puts(sdpa_causal_avx2_error(ATTNC_UNSUPPORTED_CPU));
  }
#endif
  return 0;
}
