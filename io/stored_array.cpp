#include "attnc/io/stored_array.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "attnc/dsl/error.h"

namespace attnc {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read and written as little-endian");

void swap_bytes(std::span<char> elements, size_t width) {
  for (size_t at = 0; at < elements.size(); at += width) std::ranges::reverse(elements.subspan(at, width));
}

/// Spreads the narrow integers at the start of `tensor` over all of it. Going backwards needs no second
/// buffer.
void widen(const StoredType& type, const Tensor& tensor) {
  char* data = static_cast<char*>(tensor.data());
  const size_t wide = size_of(tensor.dtype());
  const size_t spare_bits = 64 - 8 * type.width;
  for (size_t n = tensor.size(); n-- > 0;) {
    int64_t value = 0;
    std::memcpy(&value, data + n * type.width, type.width);
    if (!type.is_unsigned()) {
      value = value << spare_bits >> spare_bits;
    } else if (value < 0) {
      refuse("the value {} does not fit in i64", static_cast<uint64_t>(value));
    }
    std::memcpy(data + n * wide, &value, wide);
  }
}

}  // namespace

void StoredArray::check_size(uint64_t bytes) const {
  const uint64_t needed = Tensor(type.dtype, shape, nullptr).size() * type.width;
  if (needed == bytes) return;
  refuse("{}{}[{}] needs {} bytes, but has {}", needed > bytes ? "truncated: " : "", type.safetensors_name,
         fmt::join(shape, ", "), needed, bytes);
}

Tensor StoredArray::read(Reader& reader) const {
  Tensor tensor = Tensor::empty(type.dtype, column_major ? Shape(shape.rbegin(), shape.rend()) : shape);
  const std::span elements(static_cast<char*>(tensor.data()), tensor.size() * type.width);
  reader.read(elements, "the data");
  if (big_endian) swap_bytes(elements, type.width);
  if (type.is_widened()) widen(type, tensor);
  if (column_major) {
    for (size_t axis = 0; axis < shape.size() / 2; ++axis)
      tensor = tensor.transpose(axis, shape.size() - 1 - axis);
  }
  return tensor;
}

void check_fits_in_memory(uint64_t bytes) {
  const uint64_t memory = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (bytes > memory) refuse("{} bytes are past the limit of this machine's memory, {} bytes", bytes, memory);
}

}  // namespace attnc
