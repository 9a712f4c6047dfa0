// A C interface to attnc::Kernel for bridge.py. A kernel is bound once to its tensors, so that a timed call
// converts no arguments.
#include <algorithm>
#include <iterator>
#include <optional>

#include "attnc/runtime/kernel.h"
#include "attnc/specs/catalogue.h"

/// Laid out as the `attnc_tensor` of generated headers.
struct BenchTensor {
  void* data;
  int32_t dtype;
  int32_t rank;
  int64_t shape[attnc::kMaxRank];
  int64_t strides[attnc::kMaxRank];
};

struct BenchKernel {
  attnc::Options options;
  attnc::Tensors inputs;
  std::optional<attnc::Kernel> kernel;
  attnc::Call call;
  attnc::Tensors outputs;  ///< Of the last run.
  std::string error;
};

namespace {

/// Gives null, or the message of what `step` throws, since no exception may reach Python.
template <typename Step>
const char* attempt(BenchKernel* bound, const Step& step) {
  try {
    step();
    return nullptr;
  } catch (const std::exception& error) {
    bound->error = error.what();
    return bound->error.c_str();
  }
}

}  // namespace

extern "C" {

BenchKernel* bench_new() { return new BenchKernel; }

void bench_delete(BenchKernel* bound) { delete bound; }

void bench_add_option(BenchKernel* bound, const char* name, const char* value) {
  bound->options.emplace(name, std::string(value));
}

const char* bench_add_input(BenchKernel* bound, const char* name, const BenchTensor* tensor) {
  return attempt(bound, [&] {
    const attnc::Shape shape(tensor->shape, tensor->shape + tensor->rank);
    const attnc::Shape strides(tensor->strides, tensor->strides + tensor->rank);
    const auto dtype = static_cast<attnc::DType>(tensor->dtype);
    bound->inputs.emplace(name, attnc::Tensor(dtype, shape, tensor->data, strides));
  });
}

/// Comes after the options and inputs, and before everything below.
const char* bench_compile(BenchKernel* bound, const char* spec, const char* pins, const char* target,
                          int threads) {
  return attempt(bound, [&] {
    const attnc::Settings settings{
        .schedule = attnc::Schedule::parse(pins), .target = target, .threads = threads};
    bound->kernel.emplace(attnc::specs::find(spec), bound->options, settings).prepare(bound->inputs);
  });
}

const char* bench_workspace_size(BenchKernel* bound, size_t* bytes) {
  return attempt(bound, [&] { *bytes = bound->kernel->workspace_size(bound->inputs); });
}

/// Frees the last outputs and allocates new ones, as a loop that calls PyTorch does.
const char* bench_run(BenchKernel* bound) {
  return attempt(bound, [&] {
    bound->outputs.clear();
    bound->outputs = (*bound->kernel)(bound->inputs, bound->call);
  });
}

/// Makes later runs write into the outputs of the last one.
void bench_reuse_outputs(BenchKernel* bound) { bound->call.outputs = bound->outputs; }

/// Describes an output of the last run and gives its name, or null if there are not that many.
const char* bench_output(const BenchKernel* bound, int index, BenchTensor* tensor) {
  if (index >= std::ssize(bound->outputs)) return nullptr;
  const auto& [name, output] = *std::next(bound->outputs.begin(), index);
  *tensor = {output.data(), static_cast<int32_t>(output.dtype()), static_cast<int32_t>(output.rank())};
  std::ranges::copy(output.shape(), tensor->shape);
  std::ranges::copy(output.strides(), tensor->strides);
  return name.c_str();
}

/// A `parallel_for` for ahead-of-time kernels. `user` points to an int: the number of threads.
void bench_parallel_for(void* user, int64_t count, void (*body)(void*, int64_t), void* closure) {
#pragma omp parallel for num_threads(*static_cast<const int*>(user)) schedule(dynamic)
  for (int64_t index = 0; index < count; ++index) body(closure, index);
}
}
