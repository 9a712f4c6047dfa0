// attnc declares the driver's and NVRTC's functions itself. This holds them to the toolkit's headers.

#include <gtest/gtest.h>

#include <type_traits>

#include "attnc/runtime/cuda/driver.h"
#include "attnc/runtime/cuda/nvrtc.h"

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>

namespace attnc::testing {
namespace {

/// A type as it is passed: an enumeration is an int, and an opaque struct is void.
template <typename T>
struct Passed {
  using Type = std::conditional_t<std::is_enum_v<T>, int, std::conditional_t<std::is_class_v<T>, void, T>>;
};
template <typename T>
struct Passed<T*> {
  using Type = Passed<T>::Type*;
};
template <typename Result, typename... Args>
struct Passed<Result(Args...)> {
  using Type = Passed<Result>::Type(typename Passed<Args>::Type...);
};

#define NAME_AFTER_MACROS(function) #function
/// The header's macros choose the current version of a function, as in cuMemAlloc_v2.
#define EXPECT_DECLARES(ours, theirs)                                                                \
  static_assert(std::is_same_v<Passed<decltype(ours)::Type>::Type, Passed<decltype(theirs)>::Type>); \
  EXPECT_STREQ((ours).name(), NAME_AFTER_MACROS(theirs))

static_assert(static_cast<int>(cuda::DeviceAttribute::Multiprocessors) ==
              CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(static_cast<int>(cuda::DeviceAttribute::L2Bytes) == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(static_cast<int>(cuda::DeviceAttribute::CapabilityMajor) ==
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(static_cast<int>(cuda::DeviceAttribute::CapabilityMinor) ==
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(static_cast<int>(cuda::DeviceAttribute::MostSharedBytes) ==
              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(static_cast<int>(cuda::DeviceAttribute::HasMemoryPools) ==
              CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
static_assert(cuda::kDynamicSharedBytesAttribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(cuda::kPromoteTo128Bytes == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(cuda::kOverlapsPrevious.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(sizeof(cuda::LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(cuda::LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(offsetof(cuda::LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(sizeof(cuda::EncodedMap) == sizeof(CUtensorMap));
static_assert(sizeof(cuda::DeviceAttribute) == sizeof(CUdevice_attribute));

TEST(CudaDeclarations, MatchTheDriversHeader) {
  const cuda::Driver& api = cuda::driver();
  EXPECT_DECLARES(api.get_error_name, cuGetErrorName);
  EXPECT_DECLARES(api.get_error_string, cuGetErrorString);
  EXPECT_DECLARES(api.init, cuInit);
  EXPECT_DECLARES(api.get_version, cuDriverGetVersion);
  EXPECT_DECLARES(api.device_get_count, cuDeviceGetCount);
  EXPECT_DECLARES(api.device_get, cuDeviceGet);
  EXPECT_DECLARES(api.device_get_name, cuDeviceGetName);
  EXPECT_DECLARES(api.device_get_attribute, cuDeviceGetAttribute);
  EXPECT_DECLARES(api.primary_ctx_retain, cuDevicePrimaryCtxRetain);
  EXPECT_DECLARES(api.ctx_get_current, cuCtxGetCurrent);
  EXPECT_DECLARES(api.ctx_get_device, cuCtxGetDevice);
  EXPECT_DECLARES(api.ctx_get_id, cuCtxGetId);
  EXPECT_DECLARES(api.ctx_push_current, cuCtxPushCurrent);
  EXPECT_DECLARES(api.ctx_pop_current, cuCtxPopCurrent);
  EXPECT_DECLARES(api.module_load_data, cuModuleLoadData);
  EXPECT_DECLARES(api.module_get_function, cuModuleGetFunction);
  EXPECT_DECLARES(api.func_set_attribute, cuFuncSetAttribute);
  EXPECT_DECLARES(api.launch_kernel, cuLaunchKernel);
  EXPECT_DECLARES(api.tensor_map_encode_tiled, cuTensorMapEncodeTiled);
  EXPECT_STREQ(api.launch_kernel_ex.name(), NAME_AFTER_MACROS(cuLaunchKernelEx));
  EXPECT_DECLARES(api.mem_alloc, cuMemAlloc);
  EXPECT_DECLARES(api.mem_free, cuMemFree);
  EXPECT_DECLARES(api.mem_alloc_async, cuMemAllocAsync);
  EXPECT_DECLARES(api.mem_free_async, cuMemFreeAsync);
  EXPECT_DECLARES(api.memcpy_to_device, cuMemcpyHtoDAsync);
  EXPECT_DECLARES(api.memcpy_to_host, cuMemcpyDtoHAsync);
  EXPECT_DECLARES(api.memset, cuMemsetD8Async);
  EXPECT_DECLARES(api.stream_synchronize, cuStreamSynchronize);
  EXPECT_DECLARES(api.event_create, cuEventCreate);
  EXPECT_DECLARES(api.event_destroy, cuEventDestroy);
  EXPECT_DECLARES(api.event_record, cuEventRecord);
  // attnc takes the first version, which has the same parameters.
  static_assert(
      std::is_same_v<decltype(api.event_elapsed_time)::Type, Passed<decltype(cuEventElapsedTime)>::Type>);
  EXPECT_NE(api.library.find(api.event_elapsed_time.name()), nullptr);
}

TEST(CudaDeclarations, MatchNvrtcsHeader) {
  const cuda::Nvrtc& api = cuda::nvrtc();
  EXPECT_DECLARES(api.get_error_string, nvrtcGetErrorString);
  EXPECT_DECLARES(api.get_version, nvrtcVersion);
  EXPECT_DECLARES(api.get_num_supported_archs, nvrtcGetNumSupportedArchs);
  EXPECT_DECLARES(api.get_supported_archs, nvrtcGetSupportedArchs);
  EXPECT_DECLARES(api.create_program, nvrtcCreateProgram);
  EXPECT_DECLARES(api.destroy_program, nvrtcDestroyProgram);
  EXPECT_DECLARES(api.compile_program, nvrtcCompileProgram);
  EXPECT_DECLARES(api.get_program_log_size, nvrtcGetProgramLogSize);
  EXPECT_DECLARES(api.get_program_log, nvrtcGetProgramLog);
  EXPECT_DECLARES(api.get_ptx_size, nvrtcGetPTXSize);
  EXPECT_DECLARES(api.get_ptx, nvrtcGetPTX);
  EXPECT_DECLARES(api.get_cubin_size, nvrtcGetCUBINSize);
  EXPECT_DECLARES(api.get_cubin, nvrtcGetCUBIN);
}

}  // namespace
}  // namespace attnc::testing

#else
TEST(CudaDeclarations, HaveHeadersToMatch) { FAIL() << "cuda.h and nvrtc.h were not found; set CUDA_HOME"; }
#endif
