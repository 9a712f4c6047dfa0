#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace gpusim {

/// The memory of all devices.
///
/// Addresses are beyond what the host can map, and are not used twice, except by a graph. Allocations lie so
/// far apart that a stray index cannot reach from one to the next.
class GlobalMemory {
 public:
  static constexpr uint64_t kFirstAddress = uint64_t{1} << 55;
  static constexpr uint64_t kLargest = uint64_t{1} << 34;

  struct Free {
    void operator()(uint8_t* bytes) const { std::free(bytes); }
  };

  struct Allocation {
    uint64_t address = 0;
    uint64_t size = 0;
    int device = -1;
    const void* owner = nullptr;
    std::unique_ptr<uint8_t, Free> data;
    /// 1 for each byte that has been written.
    std::unique_ptr<uint8_t, Free> written;
    /// Whether GlobalRaces has a record of some part of it.
    bool is_watched = false;

    bool holds(uint64_t first, uint64_t bytes) const {
      return bytes <= size && first - address <= size - bytes;
    }
  };

  /// Throws std::bad_alloc.
  Allocation& allocate(uint64_t size, int device, const void* owner);
  /// Renews an address that `allocate` has given.
  Allocation& allocate_at(uint64_t address, uint64_t size, int device, const void* owner);
  void release(uint64_t address) { *nearest(address) = {}; }
  void release_all(const void* owner);

  /// The allocation in whose surroundings the address lies, if it has not been freed.
  Allocation* nearest(uint64_t address) {
    const uint64_t slot = (address - kFirstAddress) >> kSlotBits;
    return slot < slots_.size() && slots_[slot].data ? &slots_[slot] : nullptr;
  }

 private:
  static constexpr int kSlotBits = 36;

  std::vector<Allocation> slots_;
};

}  // namespace gpusim
