#include "attnc/runtime/call/layout.h"

#include <cstring>
#include <utility>

namespace attnc {
namespace {

bool holds_an_end(const Footprint& holder, const Footprint& other) {
  return holder.is_dense && (holder.begin <= other.begin || other.end <= holder.end);
}

}  // namespace

Footprint Footprint::of(const Tensor& tensor) {
  if (tensor.size() == 0 || tensor.data() == nullptr) return {};
  const size_t element = size_of(tensor.dtype());
  const auto first = reinterpret_cast<uintptr_t>(tensor.data());
  Footprint footprint{first, first + element};
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t stride = tensor.strides()[axis];
    (stride < 0 ? footprint.begin : footprint.end) += element * stride * (tensor.shape()[axis] - 1);
  }
  footprint.is_dense = footprint.bytes() == element * tensor.size();
  return footprint;
}

bool Footprint::overlaps(const Footprint& other) const {
  if (end <= other.begin || other.end <= begin) return false;
  return begin == other.begin || holds_an_end(*this, other) || holds_an_end(other, *this);
}

Tensor host_bytes(int64_t bytes) { return Tensor::empty(DType::I8, {bytes}); }

Tensor empty_like(const Tensor& tensor, const ByteAllocator& allocate) {
  constexpr uintptr_t kCacheLine = 64;
  const Footprint footprint = Footprint::of(tensor);
  const uintptr_t start = footprint.begin - footprint.begin % kCacheLine;
  const uintptr_t offset = footprint.bytes() == 0 ? 0 : reinterpret_cast<uintptr_t>(tensor.data()) - start;
  const auto memory = std::make_shared<Tensor>(allocate(static_cast<int64_t>(footprint.end - start)));
  return {tensor.dtype(),   tensor.shape(), static_cast<std::byte*>(memory->data()) + offset,
          tensor.strides(), memory,         memory->device()};
}

void copy_elements(const Tensor& from, const Tensor& to) {
  if (to.size() == 0) return;
  // Trailing axes that are contiguous in both tensors make one run.
  Shape runs = to.shape();
  int64_t length = 1;
  for (size_t axis = runs.size(); axis-- > 0;) {
    if (runs[axis] > 1 && (from.strides()[axis] != length || to.strides()[axis] != length)) break;
    length *= std::exchange(runs[axis], 1);
  }
  for (size_t axis = 0; axis < runs.size(); ++axis) {
    if (to.strides()[axis] == 0) runs[axis] = 1;
  }
  Shape index(runs.size());
  do {
    std::memcpy(to.address(index), from.address(index), length * size_of(to.dtype()));
  } while (advance(index, runs));
}

Tensor scratch_copy(const Tensor& tensor) {
  Tensor copy = empty_like(tensor);
  copy_elements(tensor, copy);
  return copy;
}

}  // namespace attnc
