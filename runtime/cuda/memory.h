#pragma once

#include "attnc/dsl/tensor.h"

#pragma GCC visibility push(default)

/// Tensors on a GPU. A stream is a CUstream or a cudaStream_t, and null is the default stream.
namespace attnc::cuda {

/// A new row-major tensor whose elements are not set. Freeing it waits for the GPU.
Tensor empty(DType dtype, Shape shape, Device device);
/// The same, but allocated and freed in the order of `stream`, which must outlive it. Neither waits,
/// unless the GPU has no memory pools.
Tensor empty_in_stream(DType dtype, Shape shape, Device device, void* stream);
/// A new tensor with another's strides and alignment, whose elements are not set.
Tensor empty_like(const Tensor& tensor, Device device);

// Copies keep the strides and the alignment, and are complete when these return.
Tensor upload(const Tensor& tensor, Device device);
Tensors upload(const Tensors& tensors, Device device);
/// The copy follows whatever is queued on `stream`.
Tensor download(const Tensor& tensor, void* stream = nullptr);
Tensors download(const Tensors& tensors, void* stream = nullptr);

/// Sets every byte of a tensor that has no gaps, after whatever is queued on `stream`, and waits.
void fill_bytes(const Tensor& tensor, uint8_t byte, void* stream = nullptr);

/// A word on a GPU for Call::status. It starts at 0, and copies share it.
class StatusWord {
 public:
  explicit StatusWord(Device device);

  int32_t* address() const { return static_cast<int32_t*>(word_.data()); }
  /// Waits for `stream`, gives the word, and sets it to 0 again.
  int32_t take(void* stream = nullptr) const;

 private:
  Tensor word_;
};

}  // namespace attnc::cuda

namespace attnc {

/// Tensor::empty() for the host, and cuda::empty() for a GPU.
inline Tensor empty_on(Device device, DType dtype, Shape shape) {
  return device.is_host() ? Tensor::empty(dtype, std::move(shape))
                          : cuda::empty(dtype, std::move(shape), device);
}

}  // namespace attnc

#pragma GCC visibility pop
