#include "machine/global_memory.h"

namespace gpusim {

GlobalMemory::Allocation& GlobalMemory::allocate(uint64_t size, int device, const void* owner) {
  // The driver promises an alignment of 256 bytes, so there is no more than that.
  const uint64_t address = kFirstAddress + (slots_.size() << kSlotBits) + kLargest + 256;
  slots_.emplace_back();
  return allocate_at(address, size, device, owner);
}

GlobalMemory::Allocation& GlobalMemory::allocate_at(uint64_t address, uint64_t size, int device,
                                                    const void* owner) {
  // Pages from calloc cost nothing until they are touched.
  const auto zeros = [size] {
    std::unique_ptr<uint8_t, Free> bytes(size <= kLargest ? static_cast<uint8_t*>(std::calloc(size, 1))
                                                          : nullptr);
    if (!bytes) throw std::bad_alloc();
    return bytes;
  };
  return slots_[(address - kFirstAddress) >> kSlotBits] = {address, size, device, owner, zeros(), zeros()};
}

void GlobalMemory::release_all(const void* owner) {
  for (Allocation& allocation : slots_) {
    if (allocation.owner == owner) allocation = {};
  }
}

}  // namespace gpusim
