#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "attnc/dsl/tensor.h"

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

/// Whether a tensor's rows are a whole number of chunks long, and yet do not all start on one. The rows of a
/// freshly allocated tensor never are.
inline bool is_misaligned(const Tensor& tensor) {
  if (tensor.rank() == 0 || tensor.size() == 0) return false;
  const auto is_whole = [&](int64_t elements) {
    return elements * static_cast<int64_t>(size_of(tensor.dtype())) % kChunkBytes == 0;
  };
  bool starts_whole = reinterpret_cast<uintptr_t>(tensor.data()) % kChunkBytes == 0;
  for (size_t axis = 0; axis + 1 < tensor.rank(); ++axis) {
    starts_whole = starts_whole && (tensor.shape()[axis] == 1 || is_whole(tensor.strides()[axis]));
  }
  return is_whole(tensor.shape().back()) && !starts_whole;
}

/// The stride classes and the alignment of tensors by name.
class Strides {
 public:
  void add(const std::string& name, const Tensor& tensor) {
    for (size_t axis = 0; axis < tensor.rank(); ++axis)
      classes_[name].push_back(classify_stride(tensor, axis));
    if (attnc::is_misaligned(tensor)) misaligned_.insert(name);
  }

  bool is_misaligned(std::string_view name) const { return misaligned_.contains(name); }

  Stride of(std::string_view name, size_t axis, size_t rank) const {
    const auto found = classes_.find(name);
    return found != classes_.end() ? found->second[axis] : usual_stride(axis, rank);
  }

 private:
  std::map<std::string, std::vector<Stride>, std::less<>> classes_;
  std::set<std::string, std::less<>> misaligned_;
};

}  // namespace attnc
