#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "attnc/dsl/tensor.h"

#pragma GCC visibility push(default)

namespace attnc {

/// What a kernel knows of a stride at compile time.
enum class Stride : uint8_t { General, Unit, Zero };

/// The class of a stride of a row-major tensor, and of any tensor that a kernel knows nothing about.
inline Stride usual_stride(size_t axis, size_t rank) {
  return axis + 1 == rank ? Stride::Unit : Stride::General;
}

/// The class of one of a tensor's strides. Short axes and empty tensors count as usual, so that they compile
/// nothing new.
inline Stride classify_stride(const Tensor& tensor, size_t axis) {
  if (tensor.shape()[axis] == 1 || tensor.size() == 0) return usual_stride(axis, tensor.rank());
  if (tensor.strides()[axis] == 0) return Stride::Zero;
  return tensor.strides()[axis] == 1 && tensor.shape().back() > 1 ? Stride::Unit : Stride::General;
}

/// The bytes that a GPU moves in one piece.
inline constexpr int64_t kChunkBytes = 16;

/// What a GPU's tensor map can describe. The limit on a stride is in bytes.
inline constexpr int64_t kMostMapExtent = int64_t{1} << 31;
inline constexpr int64_t kMapStrideLimit = int64_t{1} << 40;
inline constexpr std::string_view kMapLimits = "extents up to 2^31, and strides from 0 to below 2^40 bytes";

/// Whether a tensor's rows are a whole number of chunks long, and yet a GPU cannot move them as such: they do
/// not all start on a chunk, or no tensor map can describe them. That is never so for a fresh allocation.
inline bool is_misaligned(const Tensor& tensor) {
  if (tensor.rank() == 0 || tensor.size() == 0) return false;
  const auto element = static_cast<int64_t>(size_of(tensor.dtype()));
  const auto is_whole = [&](int64_t elements) { return elements * element % kChunkBytes == 0; };
  bool starts_whole = reinterpret_cast<uintptr_t>(tensor.data()) % kChunkBytes == 0;
  for (size_t axis = 0; axis + 1 < tensor.rank(); ++axis) {
    const int64_t extent = tensor.shape()[axis];
    const int64_t stride = tensor.strides()[axis];
    const bool can_map = extent <= kMostMapExtent && stride >= 0 && stride < kMapStrideLimit / element;
    starts_whole = starts_whole && (extent == 1 || (can_map && is_whole(stride)));
  }
  return is_whole(tensor.shape().back()) && !starts_whole;
}

/// Whether a row of `length` elements is a whole number of chunks, and short enough for a tensor map.
inline bool fills_chunks(int64_t length, DType dtype) {
  return length <= kMostMapExtent && length * static_cast<int64_t>(size_of(dtype)) % kChunkBytes == 0;
}

/// The stride classes and the alignment of tensors by name.
class Strides {
 public:
  void add(const std::string& name, const Tensor& tensor) {
    for (size_t axis = 0; axis < tensor.rank(); ++axis)
      classes_[name].push_back(classify_stride(tensor, axis));
    if (attnc::is_misaligned(tensor)) misaligned_.insert(name);
    if (tensor.rank() > 0) add_length(name, tensor.shape().back(), tensor.dtype());
  }

  /// Notes the length of a tensor's rows. A kernel that is compiled for one call's kind may rely on it.
  void add_length(const std::string& name, int64_t length, DType dtype) {
    if (attnc::fills_chunks(length, dtype)) whole_.insert(name);
  }
  void forget_lengths() { whole_.clear(); }
  bool fills_chunks(std::string_view name) const { return whole_.contains(name); }

  bool is_misaligned(std::string_view name) const { return misaligned_.contains(name); }

  Stride of(std::string_view name, size_t axis, size_t rank) const {
    const auto found = classes_.find(name);
    return found != classes_.end() ? found->second[axis] : usual_stride(axis, rank);
  }

 private:
  std::map<std::string, std::vector<Stride>, std::less<>> classes_;
  std::set<std::string, std::less<>> misaligned_;
  std::set<std::string, std::less<>> whole_;
};

}  // namespace attnc

#pragma GCC visibility pop
