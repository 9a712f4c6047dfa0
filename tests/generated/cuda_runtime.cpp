// A stand-in for the part of the CUDA runtime that generated launchers and their test use, on top of the
// driver API. NVIDIA's runtime relies on private parts of the driver, so it cannot run on the interpreter.
//
// It needs objects that hold plain PTX. The two APIs give their errors the same numbers.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace {

/// What nvcc registers for each object file.
struct FatbinWrapper {
  int magic;
  int version;
  const struct {
    uint64_t magic_and_version;
    size_t bytes;
  }* header;
};

struct RegisteredKernel {
  const char* ptx;
  const char* name;
  /// By device.
  std::map<int, CUfunction> loaded;
};

/// By the address of each kernel's stub on the host.
std::map<const void*, RegisteredKernel>& kernels() {
  static std::map<const void*, RegisteredKernel> all;
  return all;
}

cudaError_t error_of(CUresult result) { return static_cast<cudaError_t>(result); }

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

bool runs_on(std::string_view ptx, int device) {
  constexpr std::string_view kTarget = ".target sm_";
  int major = 0;
  int minor = 0;
  cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
  return std::stoi(std::string(ptx.substr(ptx.find(kTarget) + kTarget.size(), 4))) <= 10 * major + minor;
}

/// Loads the kernel on the current device, at its first use there.
CUresult find_function(const void* stub, CUfunction* function) {
  RegisteredKernel& kernel = kernels().at(stub);
  int device = 0;
  if (const CUresult result = cuCtxGetDevice(&device)) return result;
  if (!runs_on(kernel.ptx, device)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  CUfunction& loaded = kernel.loaded[device];
  if (loaded == nullptr) {
    CUmodule module = nullptr;
    if (const CUresult result = cuModuleLoadData(&module, kernel.ptx)) return result;
    if (const CUresult result = cuModuleGetFunction(&loaded, module, kernel.name)) return result;
  }
  *function = loaded;
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN: the names and signatures are CUDA's.
extern "C" {

// The code that nvcc adds to each object calls these before main.

const char* __cudaRegisterFatBinary(const FatbinWrapper* wrapper) {
  const std::string_view contents(reinterpret_cast<const char*>(wrapper->header + 1), wrapper->header->bytes);
  return &contents.at(contents.find(".version"));
}
void __cudaRegisterFunction(const char* ptx, const void* stub, char*, const char* name, ...) {
  kernels()[stub] = {ptx, name};
}
void __cudaRegisterFatBinaryEnd(const char*) {}
void __cudaUnregisterFatBinary(const char*) {}

// Its stubs for <<<...>>> name these, which no launcher calls.

void __cudaInitModule() { std::abort(); }
void __cudaPopCallConfiguration() { std::abort(); }
void __cudaGetKernel() { std::abort(); }
void __cudaLaunchKernel() { std::abort(); }

// What launchers use.

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  CUfunction function = nullptr;
  if (const CUresult result = find_function(stub, &function)) return error_of(result);
  return error_of(cuFuncSetAttribute(function, static_cast<CUfunction_attribute>(attribute), value));
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void* stub, void** parameters) {
  CUfunction function = nullptr;
  if (const CUresult result = find_function(stub, &function)) return error_of(result);
  const auto& [grid, block, shared_bytes, stream, attributes, count] = *given;
  const CUlaunchConfig config = {grid.x,
                                 grid.y,
                                 grid.z,
                                 block.x,
                                 block.y,
                                 block.z,
                                 unsigned(shared_bytes),
                                 stream,
                                 reinterpret_cast<CUlaunchAttribute*>(attributes),
                                 count};
  return error_of(cuLaunchKernelEx(&config, function, parameters, nullptr));
}
cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t stream) {
  return error_of(cuMemAllocAsync(reinterpret_cast<CUdeviceptr*>(memory), bytes, stream));
}
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  return error_of(cuMemFreeAsync(address_of(memory), stream));
}
cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  return error_of(cuMemsetD8Async(address_of(memory), value, bytes, stream));
}
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult*) {
  *function = dlsym(RTLD_DEFAULT, name);
  return cudaSuccess;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorName(cudaError_t error) {
  const char* name = "unrecognized error code";
  cuGetErrorName(static_cast<CUresult>(error), &name);
  return name;
}

// What only the test uses.

cudaError_t cudaGetDeviceCount(int* count) {
  if (const CUresult result = cuInit(0)) return error_of(result);
  return error_of(cuDeviceGetCount(count));
}
cudaError_t cudaSetDevice(int device) {
  CUcontext context = nullptr;
  if (const CUresult result = cuDevicePrimaryCtxRetain(&context, device)) return error_of(result);
  return error_of(cuCtxSetCurrent(context));
}
cudaError_t cudaMalloc(void** memory, size_t bytes) {
  return error_of(cuMemAlloc(reinterpret_cast<CUdeviceptr*>(memory), bytes));
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return error_of(kind == cudaMemcpyHostToDevice ? cuMemcpyHtoDAsync(address_of(to), from, bytes, stream)
                                                 : cuMemcpyDtoHAsync(to, address_of(from), bytes, stream));
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return error_of(cuStreamCreate(stream, flags));
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return error_of(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return error_of(cuStreamBeginCapture(stream, static_cast<CUstreamCaptureMode>(mode)));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return error_of(cuStreamEndCapture(stream, graph));
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* replay, cudaGraph_t graph,
                                          unsigned long long flags) {
  return error_of(cuGraphInstantiateWithFlags(replay, graph, flags));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t replay, cudaStream_t stream) {
  return error_of(cuGraphLaunch(replay, stream));
}
}
// NOLINTEND
