#include "attnc/runtime/call/layout.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

namespace attnc {
namespace {

/// Searches for positions on some axes whose offsets, in bytes, add up to a value in a range.
class OffsetSearch {
 public:
  void add_axes(const Tensor& tensor) {
    for (size_t axis = 0; axis < tensor.rank(); ++axis) {
      const int64_t stride = std::abs(tensor.strides()[axis]) * static_cast<int64_t>(size_of(tensor.dtype()));
      // Axes with one stride act as one longer axis, which spares the search their combinations.
      if (stride > 0 && tensor.shape()[axis] > 1) last_positions_[stride] += tensor.shape()[axis] - 1;
    }
  }

  bool reaches(int64_t low, int64_t high) { return reaches(last_positions_.begin(), low, high); }

 private:
  /// By stride, the longest first.
  using Axes = std::map<int64_t, int64_t, std::greater<>>;

  bool reaches(Axes::const_iterator axis, int64_t low, int64_t high) {
    if (axis == last_positions_.end()) return low <= 0 && high >= 0;
    const auto [stride, last] = *axis;
    int64_t divisor = stride;
    int64_t reach_of_rest = 0;
    for (auto other = std::next(axis); other != last_positions_.end(); ++other) {
      divisor = std::gcd(divisor, other->first);
      reach_of_rest += other->first * other->second;
    }
    if (high / divisor * divisor < low) return false;
    const int64_t first = (std::max<int64_t>(low - reach_of_rest, 0) + stride - 1) / stride;
    for (int64_t at = first; at <= std::min(last, high / stride) && tries_left_-- > 0; ++at) {
      if (reaches(std::next(axis), low - at * stride, high - at * stride)) return true;
    }
    return false;
  }

  Axes last_positions_;
  int tries_left_ = 1 << 16;
};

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

bool overlap(const Tensor& a, const Tensor& b) {
  const Footprint first = Footprint::of(a);
  const Footprint second = Footprint::of(b);
  if (first.end <= second.begin || second.end <= first.begin) return false;
  // Counting up from the first's lowest byte and down from the second's highest, two elements meet if their
  // offsets cover the distance, short of what lies inside the elements themselves.
  OffsetSearch search;
  search.add_axes(a);
  search.add_axes(b);
  const auto distance = static_cast<int64_t>(second.end - 1 - first.begin);
  return search.reaches(distance - static_cast<int64_t>(size_of(a.dtype()) + size_of(b.dtype()) - 2),
                        distance);
}

attnc_tensor c_tensor_of(const Tensor& tensor) {
  attnc_tensor packed{tensor.data(), static_cast<int32_t>(tensor.dtype()),
                      static_cast<int32_t>(tensor.rank())};
  std::ranges::copy(tensor.shape(), packed.shape);
  std::ranges::copy(tensor.strides(), packed.strides);
  return packed;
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
