#pragma once

#include <functional>

#include "attnc/codegen/abi.h"
#include "attnc/dsl/tensor.h"

/// Where a tensor's elements lie in memory, and copies that keep to it.
namespace attnc {

/// The bytes from a tensor's lowest element to the end of its highest.
struct Footprint {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  /// Whether its elements leave no gaps.
  bool is_dense = true;

  static Footprint of(const Tensor& tensor);
  size_t bytes() const { return end - begin; }
};

/// Whether two tensors have a byte in common. Views that are interleaved, as the keys and values of one cache
/// may be, have none. Strides that are too tangled to settle quickly count as apart.
bool overlap(const Tensor& a, const Tensor& b);

/// The view as generated code and the C API take it.
attnc_tensor c_tensor_of(const Tensor& tensor);

/// Gives a tensor of so many bytes, which starts on a cache line.
using ByteAllocator = std::function<Tensor(int64_t bytes)>;
Tensor host_bytes(int64_t bytes);

/// A new tensor with the same strides and the same place in a cache line, since both decide which code runs
/// and how fast. Its elements are not set.
Tensor empty_like(const Tensor& tensor, const ByteAllocator& allocate = host_bytes);

/// Copies between tensors on the host that have one type and shape.
void copy_elements(const Tensor& from, const Tensor& to);

/// A copy of a tensor on the host, laid out as by empty_like().
Tensor scratch_copy(const Tensor& tensor);

}  // namespace attnc
