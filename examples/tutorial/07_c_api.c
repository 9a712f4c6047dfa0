/* Lesson 7: the JIT from C, here on a spec that is loaded from a file. */

#include <attnc/api/c.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { kTokens = 40, kWidth = 16 };

static void expect(int status, int wanted) {
  if (status != ATTNC_OK) printf("attnc %s says: %s\n", attnc_version(), attnc_last_error());
  if (status != wanted) exit(1);
}

static attnc_argument matrix(const char* name, const float* data) {
  const int64_t shape[] = {1, 1, kTokens, kWidth};
  attnc_argument argument = {name, {NULL, ATTNC_F32, 4, {0}, {0}}};
  attnc_row_major(&argument.tensor, data, shape);
  return argument;
}

int main(void) {
  static float zeros[kTokens * kWidth], v[kTokens * kWidth], out[kTokens * kWidth];
  for (int token = 0; token < kTokens; ++token) v[token * kWidth] = (float)token;

  attnc_kernel* kernel = NULL;
  expect(attnc_kernel_create("banded.cpp", NULL, &kernel), ATTNC_OK);
  const attnc_argument inputs[] = {matrix("q", zeros), matrix("k", zeros), matrix("v", v)};
  attnc_call call = {.inputs = inputs, .input_count = 3, .options = "band=4"};

  /* The kernel knows each output's type and shape. The memory is the caller's. */
  attnc_argument output = {.name = "out"};
  expect(attnc_kernel_output(kernel, &call, "out", &output.tensor), ATTNC_OK);
  output.tensor.data = out;
  call.outputs = &output;
  call.output_count = 1;
  expect(attnc_kernel_run(kernel, &call), ATTNC_OK);
  printf("token 0 sees the tokens 0 to 4, whose mean is %g\n", out[0]);

  call.input_count = 2;
  expect(attnc_kernel_run(kernel, &call), ATTNC_REFUSED);
  attnc_kernel_destroy(kernel);
  return fabsf(out[0] - 2) < 1e-5F ? 0 : 1;
}
