#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "attnc/dsl/dtype.h"

#pragma GCC visibility push(default)

namespace attnc {

using Shape = std::vector<int64_t>;

inline constexpr size_t kMaxRank = 8;
/// The most elements in one tensor, and so the longest axis. Products of indices stay inside 64 bits.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

/// Where memory lies: on the host, which is the default, or on a GPU.
struct Device {
  /// The GPU's number, as CUDA counts them.
  int ordinal = -1;

  static Device cuda(int ordinal);
  bool is_host() const { return ordinal < 0; }
  bool operator==(const Device&) const = default;
};

/// "the host", or as in "GPU 0".
std::string to_string(Device device);

/// A strided view of memory, which it may own. Copies share the elements.
///
/// Whatever reads or writes elements refuses a tensor on a GPU. runtime/cuda/memory.h moves those.
class Tensor {
 public:
  /// Views the caller's memory. Strides count elements, may be zero or negative, and default to row-major.
  /// `owner`, if given, lives as long as any copy of the view.
  Tensor(DType dtype, Shape shape, const void* data, Shape strides = {}, std::shared_ptr<void> owner = {},
         Device device = {});

  /// A new row-major tensor whose elements are not set.
  static Tensor empty(DType dtype, Shape shape);
  /// A new row-major tensor holding `values`, rounded to `dtype`.
  static Tensor of(DType dtype, Shape shape, const std::vector<double>& values);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  size_t rank() const { return shape_.size(); }
  void* data() const { return data_; }
  Device device() const { return device_; }
  /// The number of elements.
  int64_t size() const;
  bool is_contiguous() const;
  /// Whether both are the very same view.
  bool is(const Tensor& other) const {
    return data_ == other.data_ && dtype_ == other.dtype_ && shape_ == other.shape_ &&
           strides_ == other.strides_;
  }

  /// An element, for the host to read or write.
  void* address(std::span<const int64_t> index) const;
  double get(std::span<const int64_t> index) const { return decode(dtype_, address(index)); }
  void set(std::span<const int64_t> index, double value) const { encode(dtype_, value, address(index)); }
  /// Every element, in row-major order.
  std::vector<double> values() const;

  /// The view of positions [begin, end) on one axis.
  Tensor slice(size_t axis, int64_t begin, int64_t end) const;
  /// The view with two axes exchanged.
  Tensor transpose(size_t a, size_t b) const;
  /// A row-major copy.
  Tensor clone() const;

 private:
  DType dtype_;
  Shape shape_;
  Shape strides_;
  void* data_;
  std::shared_ptr<void> owner_;
  Device device_;
};

using Tensors = std::map<std::string, Tensor, std::less<>>;

/// The type and shape, as in "f32[1, 2, 6, 8]".
std::string describe(const Tensor& tensor);

/// Refuses a tensor whose elements the host cannot reach.
void require_on_host(std::string_view name, const Tensor& tensor);

/// Steps `index` to the next position of `shape` in row-major order. False once it has wrapped around.
bool advance(Shape& index, const Shape& shape);

}  // namespace attnc

#pragma GCC visibility pop
