#include "driver/state.h"

#include <cstdio>

namespace gpusim {
namespace {

struct Refusal {
  Result result;
};

struct Description {
  const char* name;
  const char* text;
};

Description describe(Result result) {
  switch (result) {
    case Success: return {"CUDA_SUCCESS", "no error"};
    case InvalidValue: return {"CUDA_ERROR_INVALID_VALUE", "invalid argument"};
    case OutOfMemory: return {"CUDA_ERROR_OUT_OF_MEMORY", "out of memory"};
    case NotInitialized: return {"CUDA_ERROR_NOT_INITIALIZED", "cuInit has not succeeded"};
    case NoDevice: return {"CUDA_ERROR_NO_DEVICE", "there is no device"};
    case InvalidDevice: return {"CUDA_ERROR_INVALID_DEVICE", "there is no such device"};
    case InvalidContext: return {"CUDA_ERROR_INVALID_CONTEXT", "there is no such context"};
    case NoBinaryForGpu: return {"CUDA_ERROR_NO_BINARY_FOR_GPU", "the simulator runs only PTX"};
    case InvalidPtx: return {"CUDA_ERROR_INVALID_PTX", "the PTX is malformed or not modelled"};
    case InvalidHandle: return {"CUDA_ERROR_INVALID_HANDLE", "invalid handle"};
    case IllegalState: return {"CUDA_ERROR_ILLEGAL_STATE", "the object is in the wrong state"};
    case NotFound: return {"CUDA_ERROR_NOT_FOUND", "there is no such symbol"};
    case IllegalAddress: return {"CUDA_ERROR_ILLEGAL_ADDRESS", "a kernel made an out-of-bounds access"};
    case MisalignedAddress: return {"CUDA_ERROR_MISALIGNED_ADDRESS", "a kernel made a misaligned access"};
    case LaunchFailed: return {"CUDA_ERROR_LAUNCH_FAILED", "a kernel failed one of the simulator's checks"};
    case NotSupported: return {"CUDA_ERROR_NOT_SUPPORTED", "the simulator does not model this"};
    case CaptureUnsupported: return {"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not allowed during a capture"};
    case CaptureInvalidated:
      return {"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "an error has spoiled the capture"};
    case CaptureImplicit:
      return {"CUDA_ERROR_STREAM_CAPTURE_IMPLICIT", "the default stream would join a capture"};
  }
  return {};
}

}  // namespace

void refuse(Result result, const std::string& explanation) {
  if (!explanation.empty()) std::fprintf(stderr, "gpusim: %s\n", explanation.c_str());
  throw Refusal{result};
}

Driver& driver() {
  // It is never destroyed, since static destructors may still call the driver.
  static Driver& instance = *new Driver;
  return instance;
}

Result serve(const std::function<void(Driver&)>& body, bool needs_init) {
  const std::lock_guard lock(driver().mutex);
  if (needs_init && driver().devices.empty()) return NotInitialized;
  try {
    body(driver());
    return Success;
  } catch (const Refusal& refusal) {
    return refusal.result;
  } catch (const std::bad_alloc&) {
    return OutOfMemory;
  }
}

Result cuGetErrorName(Result result, const char** name) {
  *name = describe(result).name;
  return *name ? Success : InvalidValue;
}

Result cuGetErrorString(Result result, const char** text) {
  *text = describe(result).text;
  return *text ? Success : InvalidValue;
}

}  // namespace gpusim
