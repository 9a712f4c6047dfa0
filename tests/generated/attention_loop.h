#pragma once

/* Attention as a plain loop, for the C programs that call generated kernels. */

#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)
#define SHAPE(...) ((const int64_t[]){__VA_ARGS__})

enum { HEADS = 8, GROUP = 4, WIDTH = 64, ROWS = 21, KEYS = 160 };
enum { KV_HEADS = HEADS / GROUP, OUT_SIZE = ROWS * HEADS * WIDTH, KV_SIZE = KEYS * HEADS * WIDTH };

/* Every kernel views the start of these arrays in its own shapes. */
typedef struct Data {
  float q[OUT_SIZE], k[KV_SIZE], v[KV_SIZE];
  float out[OUT_SIZE], lse[ROWS * HEADS];
  double wanted[OUT_SIZE], wanted_lse[ROWS * HEADS];
} Data;

static inline void expect(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: expected %s\n", file, line, condition);
  exit(1);
}

/* Multiples of 1/128 from -2 to 2, which f16 holds exactly. */
static inline void randomize(float* values, int count, uint32_t seed) {
  for (int n = 0; n < count; ++n) {
    seed = seed * 1664525 + 1013904223;
    values[n] = (float)(seed >> 23) / 128 - 2;
  }
}

static inline void randomize_inputs(Data* data) {
  randomize(data->q, OUT_SIZE, 1);
  randomize(data->k, KV_SIZE, 2);
  randomize(data->v, KV_SIZE, 3);
}

/* Sets one wanted row, from `count` keys that start at element `first` and lie `stride` apart. */
static inline void attend(Data* data, int row, int first, int stride, int count) {
  double* out = &data->wanted[row * WIDTH];
  double total = 0;
  memset(out, 0, WIDTH * sizeof *out);
  for (int at = first; at < first + count * stride; at += stride) {
    double score = 0;
    for (int d = 0; d < WIDTH; ++d) score += (double)data->q[row * WIDTH + d] * data->k[at + d];
    const double weight = exp(score / sqrt(WIDTH));
    for (int d = 0; d < WIDTH; ++d) out[d] += weight * data->v[at + d];
    total += weight;
  }
  for (int d = 0; d < WIDTH; ++d) out[d] /= total;
  data->wanted_lse[row] = log(total);
}

/* Sets the wanted rows for one causal sequence, whose heads all have keys of their own. */
static inline void attend_causally(Data* data) {
  for (int row = 0; row < HEADS * ROWS; ++row)
    attend(data, row, row / ROWS * KEYS * WIDTH, WIDTH, KEYS - ROWS + 1 + row % ROWS);
}

/* Sets the wanted rows for the next token of two sequences, in padded caches. */
static inline void attend_one_token(Data* data, const int32_t* lengths) {
  for (int row = 0; row < 2 * HEADS; ++row)
    attend(data, row, row / GROUP * KEYS * WIDTH, WIDTH, lengths[row / HEADS]);
}

/* Also spoils the outputs, so that no later run passes on these results. */
static inline void expect_wanted(Data* data, int rows, double tolerance) {
  for (int n = 0; n < rows * WIDTH; ++n) EXPECT(fabs(data->out[n] - data->wanted[n]) <= tolerance);
  for (int n = 0; n < rows; ++n) EXPECT(fabs(data->lse[n] - data->wanted_lse[n]) <= 2e-5);
  memset(data->out, 0xff, sizeof data->out);
  memset(data->lse, 0xff, sizeof data->lse);
}

/* Only for zero, and normal numbers that f16 holds exactly. */
static inline void to_f16(uint16_t* to, const float* from, int count) {
  for (int n = 0; n < count; ++n) {
    uint32_t bits;
    memcpy(&bits, &from[n], sizeof bits);
    to[n] = from[n] == 0 ? 0 : (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10));
  }
}

static inline void expect_wanted_f16(Data* data, uint16_t* out, int rows, double tolerance) {
  for (int n = 0; n < rows * WIDTH; ++n) {
    const int exponent = out[n] >> 10 & 31, fraction = out[n] & 1023;
    const double size = exponent == 0 ? ldexp(fraction, -24) : ldexp(1024 + fraction, exponent - 25);
    data->out[n] = (float)(out[n] >> 15 ? -size : size);
    out[n] = 0xffff;
  }
  expect_wanted(data, rows, tolerance);
}
