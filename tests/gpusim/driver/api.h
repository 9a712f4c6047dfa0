#pragma once

#include <cstddef>
#include <cstdint>

/// What libgpusim.so exports: a part of CUDA's driver API, with its names, numbers and layouts.
namespace gpusim {

enum Result : int {
  Success = 0,
  InvalidValue = 1,
  OutOfMemory = 2,
  NotInitialized = 3,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidContext = 201,
  NoBinaryForGpu = 209,
  InvalidPtx = 218,
  InvalidHandle = 400,
  IllegalState = 401,
  NotFound = 500,
  IllegalAddress = 700,
  MisalignedAddress = 716,
  LaunchFailed = 719,
  NotSupported = 801,
  CaptureUnsupported = 900,
  CaptureInvalidated = 901,
  CaptureImplicit = 906,
};

enum FunctionAttribute : int {
  MaxThreads = 0,
  StaticSharedBytes = 1,
  LocalBytes = 3,
  MaxDynamicSharedBytes = 8,
  Carveout = 9
};
enum CaptureMode : int { GlobalCapture, ThreadLocalCapture, RelaxedCapture };

struct Context;
struct Module;
struct Entry;
struct Stream;
struct Event;
struct Graph;
using Pointer = uint64_t;

struct LaunchAttribute {
  int id;
  uint64_t value[8];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Stream* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

#pragma GCC visibility push(default)
extern "C" {

/// Calls `observer` with the counters of each later launch, as JSON. A null one stops that.
void gpusim_observe_launches(void (*observer)(const char* json, void* user), void* user);

Result cuInit(unsigned flags);
Result cuDriverGetVersion(int* version);
Result cuGetErrorName(Result result, const char** name);
Result cuGetErrorString(Result result, const char** text);

Result cuDeviceGetCount(int* count);
Result cuDeviceGet(int* device, int ordinal);
Result cuDeviceGetName(char* name, int size, int device);
Result cuDeviceGetAttribute(int* value, int attribute, int device);

Result cuDevicePrimaryCtxRetain(Context** context, int device);
Result cuDevicePrimaryCtxRelease_v2(int device);
Result cuCtxCreate_v2(Context** context, unsigned flags, int device);
Result cuCtxDestroy_v2(Context* context);
Result cuCtxGetCurrent(Context** context);
Result cuCtxSetCurrent(Context* context);
Result cuCtxPushCurrent_v2(Context* context);
Result cuCtxPopCurrent_v2(Context** context);
Result cuCtxGetDevice(int* device);
Result cuCtxGetId(Context* context, unsigned long long* id);
Result cuCtxSynchronize();

Result cuMemAlloc_v2(Pointer* pointer, size_t bytes);
Result cuMemFree_v2(Pointer pointer);
Result cuMemAllocAsync(Pointer* pointer, size_t bytes, Stream* stream);
Result cuMemFreeAsync(Pointer pointer, Stream* stream);
Result cuMemcpyHtoD_v2(Pointer to, const void* from, size_t bytes);
Result cuMemcpyDtoH_v2(void* to, Pointer from, size_t bytes);
Result cuMemcpyDtoD_v2(Pointer to, Pointer from, size_t bytes);
Result cuMemcpyHtoDAsync_v2(Pointer to, const void* from, size_t bytes, Stream* stream);
Result cuMemcpyDtoHAsync_v2(void* to, Pointer from, size_t bytes, Stream* stream);
Result cuMemcpyDtoDAsync_v2(Pointer to, Pointer from, size_t bytes, Stream* stream);
Result cuMemsetD8_v2(Pointer to, unsigned char value, size_t count);
Result cuMemsetD32_v2(Pointer to, unsigned value, size_t count);
Result cuMemsetD8Async(Pointer to, unsigned char value, size_t count, Stream* stream);
Result cuMemsetD32Async(Pointer to, unsigned value, size_t count, Stream* stream);
Result cuPointerGetAttribute(void* value, int attribute, Pointer pointer);

Result cuModuleLoadData(Module** module, const void* image);
Result cuModuleUnload(Module* module);
Result cuModuleGetFunction(Entry** entry, Module* module, const char* name);
Result cuFuncSetAttribute(Entry* entry, FunctionAttribute attribute, int value);
Result cuFuncGetAttribute(int* value, FunctionAttribute attribute, Entry* entry);
Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Entry* entry, int threads,
                                                   size_t shared_bytes);
Result cuLaunchKernel(Entry* entry, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream,
                      void** parameters, void** extra);
Result cuLaunchKernelEx(const LaunchConfig* config, Entry* entry, void** parameters, void** extra);
Result cuTensorMapEncodeTiled(void* map, unsigned type, unsigned rank, Pointer address,
                              const uint64_t* extents, const uint64_t* strides, const unsigned* box,
                              const unsigned* steps, unsigned interleave, unsigned swizzle,
                              unsigned l2_promotion, unsigned fill);

Result cuStreamCreate(Stream** stream, unsigned flags);
Result cuStreamDestroy_v2(Stream* stream);
Result cuStreamSynchronize(Stream* stream);
Result cuStreamWaitEvent(Stream* stream, Event* event, unsigned flags);
Result cuStreamIsCapturing(Stream* stream, int* status);
Result cuStreamBeginCapture_v2(Stream* stream, CaptureMode mode);
Result cuStreamEndCapture(Stream* stream, Graph** graph);

Result cuEventCreate(Event** event, unsigned flags);
Result cuEventDestroy_v2(Event* event);
Result cuEventRecord(Event* event, Stream* stream);
Result cuEventSynchronize(Event* event);
Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end);

Result cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long flags);
Result cuGraphLaunch(Graph* executable, Stream* stream);
Result cuGraphDestroy(Graph* graph);
Result cuGraphExecDestroy(Graph* executable);
}
#pragma GCC visibility pop

}  // namespace gpusim
