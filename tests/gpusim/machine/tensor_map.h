#pragma once

#include <array>
#include <cstdint>

namespace gpusim {

/// What cuTensorMapEncodeTiled writes and a tensor copy reads. Axis 0 is the innermost.
struct TensorMap {
  static constexpr uint64_t kMark = 0x7465'6e73'6f72'6d70;
  static constexpr int kAlignment = 64;
  static constexpr int kMaxRank = 5;

  uint64_t mark = kMark;
  uint64_t address = 0;
  std::array<uint64_t, kMaxRank> extents{};
  /// In bytes, so the first is the size of an element.
  std::array<uint64_t, kMaxRank> strides{};
  std::array<uint16_t, kMaxRank> box{};
  uint16_t rank = 0;
  /// The length of the lines within which 16-byte chunks change places. 16 is no swizzle.
  uint16_t swizzle_bytes = 0;
  bool is_f32 = false;
  std::array<uint8_t, 17> unused{};
};

static_assert(sizeof(TensorMap) == 128);

/// Where a byte of shared memory lies once its line of 16 to 128 bytes is swizzled.
constexpr uint32_t swizzled(uint32_t address, uint32_t line_bytes) {
  return address ^ (address / 8 & (line_bytes - 16));
}

}  // namespace gpusim
