#ifndef ATTNC_API_C_H
#define ATTNC_API_C_H

/* The JIT, for C and for any language that can call it.
 *
 * A function that returns an int gives ATTNC_OK or one of the failures below, and attnc_last_error() then has
 * the message. Any number of threads may use one kernel at once. */

/* NOLINTBEGIN: this is C. */
#include "attnc/codegen/abi.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* These match the program's exit statuses. */
enum {
  ATTNC_FAILED = 1, /* the system refused, or attnc has a bug */
  ATTNC_REFUSED = 2 /* a mistake in the spec, an option or a tensor; nothing was written */
};

typedef struct attnc_kernel attnc_kernel;

/* Any of these may be null. Lists have spaces between their entries. */
typedef struct attnc_kernel_options {
  const char* options;  /* as in "causal=true softcap=30" */
  const char* schedule; /* as in "splits=8" */
  const char* target;   /* "cpu", "cuda", "auto", or one such as "cpu:avx2" */
  const char* grad;     /* the inputs that get gradients, as in "q k v" */
  const char* pass;     /* with gradients: "both", "forward" or "backward" */
  const char* reserved[3];
} attnc_kernel_options;

typedef struct attnc_argument {
  const char* name;
  attnc_tensor tensor;
} attnc_argument;

/* Start from zeros. */
typedef struct attnc_call {
  const attnc_argument* inputs;
  size_t input_count;
  /* Those that are left out are computed and dropped. */
  const attnc_argument* outputs;
  size_t output_count;
  /* Numeric options for this call alone, as in "scale=0.125", or null. */
  const char* options;
  /* Whether the tensors are on a GPU, and on which. */
  int32_t on_gpu;
  int32_t gpu;
  /* As for a generated kernel, but 0 threads means OpenMP's number, and `splits` must be 0: a schedule pins
   * those. */
  attnc_context context;
  void* reserved[3];
} attnc_call;

const char* attnc_version(void);

/* The message of this thread's last failure. It lasts until the next. */
const char* attnc_last_error(void);

/* `spec` is a name from `attnc list`, or the path of a .cpp or .json file. `options` may be null. */
int attnc_kernel_create(const char* spec, const attnc_kernel_options* options, attnc_kernel** kernel);
void attnc_kernel_destroy(attnc_kernel* kernel);

/* Gives an output's type, shape and row-major strides for the call's inputs. Its `data` is left to the
 * caller. */
int attnc_kernel_output(const attnc_kernel* kernel, const attnc_call* call, const char* name,
                        attnc_tensor* output);
int attnc_kernel_workspace_size(const attnc_kernel* kernel, const attnc_call* call, size_t* bytes);
/* Compiles and loads what the call needs. Otherwise its first run does. */
int attnc_kernel_prepare(const attnc_kernel* kernel, const attnc_call* call);
int attnc_kernel_run(const attnc_kernel* kernel, const attnc_call* call);
/* Refuses with the meaning of a value that a call on a GPU left in its status word, unless that is 0. */
int attnc_kernel_explain(const attnc_kernel* kernel, const attnc_call* call, int32_t status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

/* NOLINTEND */
#endif
