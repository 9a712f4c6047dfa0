// Launches and memory, through the CUDA runtime. Nothing here waits for the device, so a graph can capture it all.

//@ f16
struct f16 { uint16_t bits; };

//@ bf16
struct bf16 { uint16_t bits; };

//@ status_of
// The caller learns of an error from the status, so it is not left for their next cudaGetLastError.
inline int status_of(cudaError_t error) {
  if (error == cudaSuccess) return ATTNC_OK;
  cudaGetLastError();
  return ATTNC_CUDA_ERROR + int(error);
}

//@ allocate
inline int allocate(void** memory, size_t bytes, const attnc_context& context) {
  const int status = status_of(cudaMallocAsync(memory, bytes, cudaStream_t(context.stream)));
  return status == ATTNC_CUDA_ERROR + int(cudaErrorMemoryAllocation) ? ATTNC_OUT_OF_MEMORY : status;
}

//@ release
inline int release(void* memory, const attnc_context& context) {
  return status_of(cudaFreeAsync(memory, cudaStream_t(context.stream)));
}

//@ Launch
struct Launch {
  const void* kernel;
  i64 blocks;
  unsigned threads;
  int shared_bytes;
  std::initializer_list<const void*> parameters;

  // Each device needs the attribute, so every call sets it. That also finds a GPU that cannot run the kernel.
  int prepare() const {
    if (blocks > INT32_MAX) return ATTNC_CUDA_ERROR + int(cudaErrorInvalidConfiguration);
    const cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    const int status = status_of(error);
    const bool has_no_code = error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction;
    return has_no_code || error == cudaErrorInvalidValue ? ATTNC_UNSUPPORTED_GPU : status;
  }

  int start(cudaStream_t stream) const {
    if (blocks <= 0) return ATTNC_OK;
    return status_of(cudaLaunchKernel(kernel, unsigned(blocks), threads, (void**)parameters.begin(), shared_bytes, stream));
  }

  // None starts unless all can.
  static int run_all(const attnc_context& context, std::initializer_list<Launch> launches) {
    for (const Launch& launch : launches) {
      if (const int status = launch.prepare()) return status;
    }
    for (const Launch& launch : launches) {
      if (const int status = launch.start(cudaStream_t(context.stream))) return status;
    }
    return ATTNC_OK;
  }
};
