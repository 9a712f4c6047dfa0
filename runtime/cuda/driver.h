#pragma once

#include <cstddef>
#include <cstdint>

#include "attnc/runtime/cuda/library.h"

/// The part of CUDA's driver API that attnc uses. It is declared here, so that no toolkit is needed to build.
namespace attnc::cuda {

/// A context, module, function, stream or event.
using Handle = void*;
using Address = unsigned long long;

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

enum class DeviceAttribute : int {  // NOLINT(performance-enum-size): the driver's ABI
  Multiprocessors = 16,
  L2Bytes = 38,
  CapabilityMajor = 75,
  CapabilityMinor = 76,
  MostSharedBytes = 97,
  HasMemoryPools = 115,
};
inline constexpr int kDynamicSharedBytesAttribute = 8;

/// A tensor map, as the driver encodes it.
struct alignas(64) EncodedMap {
  uint64_t words[16];
};
/// How much a miss of the copy engine brings into L2.
inline constexpr int kPromoteTo128Bytes = 2;

/// A launch's options, of which attnc has one: that it may start before the kernel in front of it has
/// finished.
struct LaunchAttribute {
  int id;
  uint64_t value[8];
};
inline constexpr LaunchAttribute kOverlapsPrevious = {6, {1}};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

/// As in "CUDA_ERROR_OUT_OF_MEMORY (out of memory)".
std::string describe_result(int result);

/// A driver function. A call that fails throws an Error that names the function and the result.
template <typename... Args>
class DriverFunction : public Symbol<int(Args...)> {
 public:
  using Symbol<int(Args...)>::Symbol;

  void operator()(Args... args) const {
    if (const int result = this->unchecked(args...))
      throw Error(fmt::format("{} failed with {}", this->name(), describe_result(result)));
  }
};

struct Driver {
  Library library;

  DriverFunction<int, const char**> get_error_name{library, "cuGetErrorName"};
  DriverFunction<int, const char**> get_error_string{library, "cuGetErrorString"};
  DriverFunction<unsigned> init{library, "cuInit"};
  /// 1000 * major + 10 * minor. It needs no init().
  DriverFunction<int*> get_version{library, "cuDriverGetVersion"};

  DriverFunction<int*> device_get_count{library, "cuDeviceGetCount"};
  DriverFunction<int*, int> device_get{library, "cuDeviceGet"};
  DriverFunction<char*, int, int> device_get_name{library, "cuDeviceGetName"};
  DriverFunction<int*, DeviceAttribute, int> device_get_attribute{library, "cuDeviceGetAttribute"};

  DriverFunction<Handle*, int> primary_ctx_retain{library, "cuDevicePrimaryCtxRetain"};
  DriverFunction<Handle*> ctx_get_current{library, "cuCtxGetCurrent"};
  DriverFunction<int*> ctx_get_device{library, "cuCtxGetDevice"};
  DriverFunction<Handle, unsigned long long*> ctx_get_id{library, "cuCtxGetId"};
  DriverFunction<> ctx_synchronize{library, "cuCtxSynchronize"};
  DriverFunction<Handle> ctx_push_current{library, "cuCtxPushCurrent_v2"};
  DriverFunction<Handle*> ctx_pop_current{library, "cuCtxPopCurrent_v2"};

  DriverFunction<Handle*, const void*> module_load_data{library, "cuModuleLoadData"};
  DriverFunction<Handle*, Handle, const char*> module_get_function{library, "cuModuleGetFunction"};
  DriverFunction<Handle, int, int> func_set_attribute{library, "cuFuncSetAttribute"};
  /// The function, three grid sizes, three block sizes, shared bytes, the stream, the parameters, extras.
  DriverFunction<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
                 void**>
      launch_kernel{library, "cuLaunchKernel"};
  DriverFunction<const LaunchConfig*, Handle, void**, void**> launch_kernel_ex{library, "cuLaunchKernelEx"};
  /// The map, the element type, the rank, the address, the extents, the strides, the box, the steps within
  /// it, and the interleaving, swizzle, promotion and fill.
  DriverFunction<EncodedMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*,
                 const uint32_t*, int, int, int, int>
      tensor_map_encode_tiled{library, "cuTensorMapEncodeTiled"};

  DriverFunction<Address*, size_t> mem_alloc{library, "cuMemAlloc_v2"};
  DriverFunction<Address> mem_free{library, "cuMemFree_v2"};
  DriverFunction<Address*, size_t, Handle> mem_alloc_async{library, "cuMemAllocAsync"};
  DriverFunction<Address, Handle> mem_free_async{library, "cuMemFreeAsync"};
  DriverFunction<Address, const void*, size_t, Handle> memcpy_to_device{library, "cuMemcpyHtoDAsync_v2"};
  DriverFunction<void*, Address, size_t, Handle> memcpy_to_host{library, "cuMemcpyDtoHAsync_v2"};
  DriverFunction<Address, unsigned char, size_t, Handle> memset{library, "cuMemsetD8Async"};

  DriverFunction<Handle> stream_synchronize{library, "cuStreamSynchronize"};
  DriverFunction<Handle, int*> stream_is_capturing{library, "cuStreamIsCapturing"};
  DriverFunction<Handle, Handle, unsigned> stream_wait_event{library, "cuStreamWaitEvent"};
  DriverFunction<Handle*, unsigned> event_create{library, "cuEventCreate"};
  DriverFunction<Handle> event_destroy{library, "cuEventDestroy_v2"};
  DriverFunction<Handle, Handle> event_record{library, "cuEventRecord"};
  /// Its second version came only with CUDA 12.8.
  DriverFunction<float*, Handle, Handle> event_elapsed_time{library, "cuEventElapsedTime"};
};

/// The library that ATTNC_CUDA_DRIVER names, opened at the first call. Throws an Error if there is none.
const Driver& driver();

}  // namespace attnc::cuda
