/* Lesson 5: a kernel that was generated at build time, from banded.cpp. This program links no part of attnc.
 */

#include <math.h>
#include <stdio.h>

#include "banded_kernel.h"

enum { kHeads = 2, kTokens = 40, kWidth = 16 };

int main(void) {
  static float q[kHeads][kTokens][kWidth], k[kHeads][kTokens][kWidth], v[kHeads][kTokens][kWidth];
  static float out[kHeads][kTokens][kWidth], lse[kHeads][kTokens];
  /* With equal scores, each token gets the mean position in its band. */
  for (int token = 0; token < kTokens; ++token) v[0][token][0] = (float)token;

  const int64_t shape[] = {1, kHeads, kTokens, kWidth};
  banded_kernel_args args = banded_kernel_defaults();
  attnc_row_major(&args.q, q, shape);
  attnc_row_major(&args.k, k, shape);
  attnc_row_major(&args.v, v, shape);
  attnc_row_major(&args.out, out, shape);
  attnc_row_major(&args.lse, lse, shape);
  args.band = 4;

  const int status = banded_kernel(&args, NULL);
  if (status != ATTNC_OK) {
    fprintf(stderr, "%s\n", banded_kernel_error(status));
    return 1;
  }
  printf("token 0 sees the tokens 0 to 4, whose mean is %g\n", out[0][0][0]);
  return fabsf(out[0][0][0] - 2) < 1e-5F ? 0 : 1;
}
