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

//@ TensorMap
struct alignas(64) TensorMap { uint64_t words[16]; };

//@ encode_map
// The runtime finds the driver's function, so nothing links to the driver. The map of an empty tensor stays as it is.
inline int encode_map(TensorMap& map, int type, const void* data, i64 origin, std::initializer_list<i64> extents,
                      std::initializer_list<i64> strides, std::initializer_list<uint32_t> box, int swizzle) {
  typedef int Encode(TensorMap*, int, uint32_t, const void*, const i64*, const i64*, const uint32_t*, const uint32_t*, int, int, int, int);
  static void* const encode = [] {
    void* found = nullptr;
#if CUDART_VERSION >= 12050
    status_of(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault));
#else
    status_of(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &found, cudaEnableDefault));
#endif
    return found;
  }();
  if (encode == nullptr) return ATTNC_CUDA_ERROR + int(cudaErrorInsufficientDriver);
  for (const i64 extent : extents) {
    if (extent <= 0) return ATTNC_OK;
  }
  constexpr uint32_t kEveryElement[] = {1, 1, 1, 1, 1};
  constexpr int kPromoteTo128Bytes = 2;
  const int result = ((Encode*)encode)(&map, type, uint32_t(extents.size()), (void*)((uintptr_t(data) + origin) / 16 * 16), extents.begin(),
                                       strides.size() > 0 ? strides.begin() : extents.begin(), box.begin(),
                                       kEveryElement, 0, swizzle, kPromoteTo128Bytes, 0);
  return result == 0 ? ATTNC_OK : ATTNC_CUDA_ERROR + result;
}

//@ Launch
struct Launch {
  const void* kernel;
  i64 blocks;
  unsigned threads;
  int shared_bytes;
  // Whether it may start while the launch before it still runs.
  bool overlaps;
  std::initializer_list<const void*> parameters;
  // Memory that is cleared before it.
  void* zeroed = nullptr;
  i64 zeroed_bytes = 0;
  // If it ends a loop over slabs: the launches in that, the parameter that counts the slabs, and their number.
  int loop = 0;
  i64* slab = nullptr;
  i64 slabs = 0;

  // Each device needs the attribute, so every call sets it. That also finds a GPU that cannot run the kernel.
  int prepare() const {
    const cudaError_t error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
    const int status = status_of(error);
    const bool has_no_code = error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction;
    return has_no_code || error == cudaErrorInvalidValue ? ATTNC_UNSUPPORTED_GPU : status;
  }

  int start(cudaStream_t stream, bool follows_launch) const {
    if (const int status = zeroed_bytes > 0 ? status_of(cudaMemsetAsync(zeroed, 0, zeroed_bytes, stream)) : ATTNC_OK) return status;
    if (blocks <= 0) return ATTNC_OK;
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {unsigned(blocks), threads, size_t(shared_bytes), stream, &early,
                                       overlaps && follows_launch && zeroed_bytes == 0};
    return status_of(cudaLaunchKernelExC(&config, kernel, (void**)parameters.begin()));
  }

  // None starts unless all can. Preparing them gives the thread a context, which `encode_maps` needs.
  template <typename Encode>
  static int run_all(const attnc_context& context, std::initializer_list<Launch> launches, Encode encode_maps) {
    for (const Launch& launch : launches) {
      if (const int status = launch.prepare()) return status;
    }
    if (const int status = encode_maps()) return status;
    bool follows_launch = false;
    for (const Launch* next = launches.begin(); next != launches.end();) {
      const Launch& launch = *next++;
      if (const int status = launch.start(cudaStream_t(context.stream), follows_launch)) return status;
      follows_launch = launch.blocks > 0;
      if (launch.loop == 0) continue;
      *launch.slab = (*launch.slab + 1) % launch.slabs;
      if (*launch.slab > 0) next -= launch.loop;
    }
    return ATTNC_OK;
  }
};
