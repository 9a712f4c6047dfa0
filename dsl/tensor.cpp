#include "attnc/dsl/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>

#include "attnc/dsl/error.h"
#include "attnc/dsl/host_memory.h"

namespace attnc {
namespace {

void check_shape(const Shape& shape) {
  if (shape.size() > kMaxRank) refuse("a tensor has {} axes; the limit is {}", shape.size(), kMaxRank);
  int64_t room = kMaxElements;
  for (const int64_t extent : shape) {
    if (extent < 0) refuse("the shape [{}] has a negative extent", fmt::join(shape, ", "));
    room /= std::max<int64_t>(extent, 1);
  }
  if (room == 0) refuse("the shape [{}] is past the limit of 2^48 elements", fmt::join(shape, ", "));
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

Device Device::cuda(int ordinal) {
  if (ordinal < 0) refuse("there is no GPU {}: their numbers start at 0", ordinal);
  return {ordinal};
}

std::string to_string(Device device) {
  return device.is_host() ? "the host" : fmt::format("GPU {}", device.ordinal);
}

Tensor::Tensor(DType dtype, Shape shape, const void* data, Shape strides, std::shared_ptr<void> owner,
               Device device)
    : dtype_(dtype),
      shape_(std::move(shape)),
      strides_(std::move(strides)),
      data_(const_cast<void*>(data)),
      owner_(std::move(owner)),
      device_(device) {
  check_shape(shape_);
  if (strides_.empty()) strides_ = row_major_strides(shape_);
  if (strides_.size() != rank()) refuse("a tensor has {} axes but {} strides", rank(), strides_.size());
}

Tensor Tensor::empty(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape), nullptr);
  tensor.owner_ = allocate_on_host(tensor.size() * size_of(dtype));
  tensor.data_ = tensor.owner_.get();
  return tensor;
}

Tensor Tensor::of(DType dtype, Shape shape, const std::vector<double>& values) {
  Tensor tensor = empty(dtype, std::move(shape));
  if (std::ssize(values) != tensor.size()) {
    refuse("{} needs {} values, but {} were given", describe(tensor), tensor.size(), values.size());
  }
  for (size_t n = 0; n < values.size(); ++n) {
    encode(dtype, values[n], static_cast<char*>(tensor.data_) + n * size_of(dtype));
  }
  return tensor;
}

int64_t Tensor::size() const {
  int64_t count = 1;
  for (const int64_t extent : shape_) count *= extent;
  return count;
}

bool Tensor::is_contiguous() const {
  const Shape dense = row_major_strides(shape_);
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape_[axis] > 1 && strides_[axis] != dense[axis]) return size() == 0;
  }
  return true;
}

void* Tensor::address(std::span<const int64_t> index) const {
  if (!device_.is_host()) require_on_host(describe(*this), *this);
  int64_t offset = 0;
  for (size_t axis = 0; axis < rank(); ++axis) offset += index[axis] * strides_[axis];
  return static_cast<char*>(data_) + offset * static_cast<int64_t>(size_of(dtype_));
}

std::vector<double> Tensor::values() const {
  std::vector<double> values(size());
  Shape index(rank());
  for (double& value : values) {
    value = get(index);
    advance(index, shape_);
  }
  return values;
}

Tensor Tensor::slice(size_t axis, int64_t begin, int64_t end) const {
  if (axis >= rank() || begin < 0 || end < begin || end > shape_[axis]) {
    refuse("{} has no positions [{}, {}) on axis {}", describe(*this), begin, end, axis);
  }
  Tensor view = *this;
  view.shape_[axis] = end - begin;
  if (view.size() > 0)
    view.data_ = static_cast<char*>(data_) + begin * strides_[axis] * static_cast<int64_t>(size_of(dtype_));
  return view;
}

Tensor Tensor::transpose(size_t a, size_t b) const {
  if (std::max(a, b) >= rank()) refuse("{} has no axis {}", describe(*this), std::max(a, b));
  Tensor view = *this;
  std::swap(view.shape_[a], view.shape_[b]);
  std::swap(view.strides_[a], view.strides_[b]);
  return view;
}

Tensor Tensor::clone() const {
  Tensor copy = empty(dtype_, shape_);
  const int64_t count = size();
  const int64_t run = is_contiguous() ? count : strides_.back() == 1 ? shape_.back() : 1;
  Shape runs = shape_;
  if (run > 1) runs.back() = 1;
  Shape index(rank());
  for (int64_t done = 0; done < count; done += run) {
    std::memcpy(copy.address(index), address(index), run * size_of(dtype_));
    advance(index, runs);
  }
  return copy;
}

std::string describe(const Tensor& tensor) {
  return fmt::format("{}[{}]", to_string(tensor.dtype()), fmt::join(tensor.shape(), ", "));
}

void require_on_host(std::string_view name, const Tensor& tensor) {
  if (tensor.device().is_host()) return;
  refuse("'{}' is on {}, where the host cannot reach its elements; cuda::download() copies it", name,
         to_string(tensor.device()));
}

bool advance(Shape& index, const Shape& shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace attnc
