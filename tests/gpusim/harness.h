#pragma once

#include <gmock/gmock.h>

#include <array>
#include <nlohmann/json.hpp>

#include "attnc/dsl/dtype.h"
#include "driver/api.h"

namespace gpusim::tests {

/// The tests' devices, by ordinal.
enum Ordinal : uint8_t { Sm80, Sm75, Sm90, Sm120 };

/// Throws unless a driver call has succeeded.
void check(Result result);

/// Compiles header-free CUDA C++ with NVRTC, once for each text.
const std::string& ptx_of(const std::string& source, const std::string& arch = "sm_80");

/// Memory in the current context, which frees it.
template <class T>
struct Buffer {
  Pointer pointer = 0;
  size_t size;

  explicit Buffer(size_t size) : size(size) { check(cuMemAlloc_v2(&pointer, size * sizeof(T))); }
  explicit Buffer(const std::vector<T>& values) : Buffer(values.size()) {
    check(cuMemcpyHtoD_v2(pointer, values.data(), size * sizeof(T)));
  }

  std::vector<T> read() const {
    std::vector<T> values(size);
    check(cuMemcpyDtoH_v2(values.data(), pointer, size * sizeof(T)));
    return values;
  }
};

struct alignas(64) EncodedMap {
  std::array<uint8_t, 128> bytes;
};

/// CUtensorMapDataType's numbers.
enum MapType : uint8_t { MapU8 = 0, MapI32 = 3, MapF16 = 6, MapF32 = 7, MapBF16 = 9 };

/// The arguments of cuTensorMapEncodeTiled, with the innermost axis first.
struct MapArguments {
  MapType type;
  Pointer address;
  std::vector<uint64_t> extents, strides;
  std::vector<unsigned> box;
  unsigned swizzle = 0;

  Result encode(void* map) const;
  EncodedMap encode() const;
};

/// A Buffer starts with its pointer, so it can be passed as it is.
template <class... Arguments>
Result launch(Entry* entry, const LaunchConfig& config, Arguments... arguments) {
  void* pointers[] = {&arguments..., nullptr};
  return cuLaunchKernelEx(&config, entry, pointers, nullptr);
}

inline LaunchConfig shape(unsigned blocks, unsigned threads, unsigned shared_bytes = 0,
                          Stream* stream = nullptr) {
  return {{blocks, 1, 1}, {threads, 1, 1}, shared_bytes, stream};
}

Entry* load(const std::string& ptx, const std::string& name);

/// The counters of each launch that `work` makes.
std::vector<nlohmann::json> count(const std::function<void()>& work);

/// What `work` prints on stderr.
std::string complaints_of(const std::function<void()>& work);

/// A fresh context, which is current for as long as it lives.
class ScopedContext {
 public:
  explicit ScopedContext(Ordinal device = Sm80);
  ScopedContext(const ScopedContext&) = delete;
  ~ScopedContext() { cuCtxDestroy_v2(context_); }

  Context* get() const { return context_; }

 private:
  Context* context_ = nullptr;
};

struct SimulatorTest : testing::Test {
  ScopedContext context;
};

/// Random numbers in a 16-bit type.
struct Halves {
  std::vector<uint16_t> bits;
  std::vector<double> values;

  Halves(attnc::DType dtype, size_t size, unsigned seed);
};

/// Runs the Triton kernel on f16[heads, length, 128].
void run_triton_attention(Pointer q, Pointer k, Pointer v, Pointer out, unsigned heads, int length,
                          float scale);

/// One of the kernels in triton/, as compiled for the current device, and the dynamic shared memory that it
/// needs.
std::pair<Entry*, unsigned> load_triton(const std::string& name);

}  // namespace gpusim::tests
