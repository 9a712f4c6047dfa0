// A C interface to attnc::Kernel for bridge.py. A kernel is bound once to its tensors, so that a timed call
// converts no arguments.
#include <algorithm>
#include <iterator>
#include <optional>
#include <sstream>

#include "attnc/codegen/gradient.h"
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
  attnc::Variant variant;
  attnc::Options options;
  attnc::Settings settings;
  attnc::Tensors inputs;
  std::optional<attnc::Kernel> kernel;
  attnc::Call call;
  attnc::Tensors outputs;  ///< Of the last run.
  std::string text;        ///< The last error that Python was given.
};

namespace {

/// Gives null, or the message of what `step` throws, since no exception may reach Python.
template <typename Step>
const char* attempt(BenchKernel* bound, const Step& step) {
  try {
    step();
    return nullptr;
  } catch (const std::exception& error) {
    bound->text = error.what();
    return bound->text.c_str();
  }
}

attnc::Tensor view(const BenchTensor& tensor) {
  const attnc::Shape shape(tensor.shape, tensor.shape + tensor.rank);
  const attnc::Shape strides(tensor.strides, tensor.strides + tensor.rank);
  return {static_cast<attnc::DType>(tensor.dtype), shape, tensor.data, strides};
}

std::vector<std::string> words(const char* text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), std::istream_iterator<std::string>()};
}

}  // namespace

extern "C" {

BenchKernel* bench_new() { return new BenchKernel; }

void bench_delete(BenchKernel* bound) { delete bound; }

void bench_add_option(BenchKernel* bound, const char* name, const char* value) {
  bound->options.emplace(name, std::string(value));
}

const char* bench_add_input(BenchKernel* bound, const char* name, const BenchTensor* tensor) {
  return attempt(bound, [&] { bound->inputs.emplace(name, view(*tensor)); });
}

/// Comes after the options and inputs, and before everything below. `learned` names the inputs whose
/// gradients are wanted, with spaces between.
const char* bench_compile(BenchKernel* bound, const char* spec, const char* pins, const char* target,
                          int threads, const char* learned) {
  return attempt(bound, [&] {
    bound->variant = attnc::specs::find(spec);
    if (*learned != '\0') bound->variant = attnc::with_gradients(bound->variant, words(learned));
    bound->settings = {.schedule = attnc::Schedule::parse(pins), .target = target, .threads = threads};
    bound->kernel.emplace(bound->variant, bound->options, bound->settings).prepare(bound->inputs);
  });
}

/// Makes later runs write an output into the caller's memory.
const char* bench_add_output(BenchKernel* bound, const char* name, const BenchTensor* tensor) {
  return attempt(bound, [&] { bound->call.outputs.emplace(name, view(*tensor)); });
}

void bench_set_workspace(BenchKernel* bound, std::byte* memory, size_t bytes) {
  bound->call.workspace = {memory, bytes};
}

const char* bench_workspace_size(BenchKernel* bound, size_t* bytes) {
  return attempt(bound, [&] { *bytes = bound->kernel->workspace_size(bound->inputs); });
}

/// Frees the last outputs and allocates those that are not bound, as a loop that calls PyTorch does.
const char* bench_run(BenchKernel* bound) {
  return attempt(bound, [&] {
    bound->outputs.clear();
    bound->outputs = (*bound->kernel)(bound->inputs, bound->call);
  });
}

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
