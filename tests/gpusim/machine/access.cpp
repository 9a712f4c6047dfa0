#include "machine/access.h"

#include <cstring>
#include <sstream>

namespace gpusim {
namespace {

std::string hex(uint64_t value) {
  std::ostringstream text;
  text << std::showbase << std::hex << value;
  return text.str();
}

[[noreturn]] void out_of_bounds(int thread, uint64_t offset, int size, uint64_t limit, const char* region) {
  throw Fault(Fault::OutOfBounds, thread,
              "out-of-bounds access of " + std::to_string(size) + " bytes at offset " +
                  std::to_string(static_cast<int64_t>(offset)) + " of " + region + " of " +
                  std::to_string(limit) + " bytes");
}

uint64_t within(int thread, uint64_t offset, uint64_t size, uint64_t limit, const char* region) {
  if (size > limit || offset > limit - size) out_of_bounds(thread, offset, size, limit, region);
  return offset;
}

void check_alignment(const Warp& warp, const Access& access) {
  uint64_t any = 0;
  for (const uint64_t address : access.addresses) any |= address;
  if ((any & (access.size - 1)) == 0) return;
  for_lanes(access.mask,
            [&](int lane) { require_aligned(warp, lane, access.addresses[lane], access.size, access.size); });
}

int count_sectors(const Access& access) {
  Lanes<uint64_t> seen;
  int count = 0;
  uint64_t highest = 0;
  for_lanes(access.mask, [&](int lane) {
    const uint64_t sector = access.addresses[lane] / 32;
    if (sector == highest) return;
    if (sector > highest || std::count(seen.begin(), seen.begin() + count, sector) == 0)
      seen[count++] = sector;
    highest = std::max(highest, sector);
  });
  return count;
}

/// One pass serves 128 bytes: a whole warp's words, half a warp's pairs of words, or a quarter's 16-byte
/// chunks. Each further address that those lanes have in one bank takes another pass.
template <int Size>
int count_bank_conflicts(const Access& access) {
  constexpr int kUnit = std::max(Size, 4), kGroup = 128 / kUnit;
  int conflicts = 0;
  for (int first = 0; first < kLanes; first += kGroup) {
    // Usually each lane has a bank to itself.
    uint32_t banks = 0;
    for (int lane = first; lane < first + kGroup; ++lane)
      banks |= 1U << access.addresses[lane] / kUnit % kGroup;
    if (std::popcount(banks) == kGroup) continue;
    std::array<std::array<uint32_t, kGroup>, kGroup> units;
    std::array<uint8_t, kGroup> depths{};
    int passes = 1;
    for_lanes(access.mask & (kAllLanes >> (kLanes - kGroup) << first), [&](int lane) {
      const uint32_t unit = access.addresses[lane] / kUnit, bank = unit % kGroup;
      for (int i = 0; i < depths[bank]; ++i) {
        if (units[bank][i] == unit) return;
      }
      units[bank][depths[bank]++] = unit;
      passes = std::max<int>(passes, depths[bank]);
    });
    conflicts += passes - 1;
  }
  return conflicts;
}

[[noreturn]] void stray_address(int thread, uint64_t address, bool is_allocated) {
  throw Fault(Fault::OutOfBounds, thread,
              "out-of-bounds access at " + hex(address) +
                  (is_allocated ? ", which belongs to another device" : ", which is in no allocation"));
}

void read_unwritten(int thread, const GlobalMemory::Allocation& allocation, uint64_t offset, int size,
                    int spare) {
  for (uint64_t at = offset; at < offset + size; ++at) {
    if (allocation.written.get()[at]) continue;
    if (at < offset + size - spare) {
      throw Fault(Fault::Other, thread,
                  "read of unwritten global memory at offset " + std::to_string(at) +
                      " of an allocation of " + std::to_string(allocation.size) + " bytes");
    }
    allocation.data.get()[at] = 0xff;
  }
}

[[gnu::always_inline]] inline GlobalMemory::Allocation& allocation_of(Warp& warp, int lane, uint64_t address,
                                                                      int size) {
  GlobalMemory::Allocation* allocation = warp.block.global.nearest(address);
  if (!allocation || allocation->device != warp.block.device)
    stray_address(warp.thread(lane), address, allocation);
  within(warp.thread(lane), address - allocation->address, size, allocation->size, "an allocation");
  return *allocation;
}

[[gnu::always_inline]] inline uint8_t* written_bytes(int thread, GlobalMemory::Allocation& allocation,
                                                     uint64_t address, int size, int spare) {
  static constexpr Chunk kWritten = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
  const uint64_t offset = address - allocation.address;
  if (std::memcmp(allocation.written.get() + offset, kWritten.data(), size) != 0)
    read_unwritten(thread, allocation, offset, size, spare);
  return allocation.data.get() + offset;
}

[[gnu::always_inline]] inline const uint8_t* read_global(Warp& warp, int lane, uint64_t address, int size,
                                                         int spare = 0, Stamp flags = 0) {
  GlobalMemory::Allocation& allocation = allocation_of(warp, lane, address, size);
  warp.block.races.read(warp.accessor(lane, flags), allocation, address, size - spare);
  return written_bytes(warp.thread(lane), allocation, address, size, spare);
}

[[gnu::always_inline]] inline void write_global(Warp& warp, int lane, uint64_t address, int size,
                                                const uint8_t* value, Stamp flags) {
  GlobalMemory::Allocation& allocation = allocation_of(warp, lane, address, size);
  warp.block.races.write(warp.accessor(lane, flags), allocation, address, size, value);
  std::memset(allocation.written.get() + (address - allocation.address), 1, size);
  std::memcpy(allocation.data.get() + (address - allocation.address), value, size);
}

uint8_t* update_global(Warp& warp, int lane, uint64_t address, int size, Stamp flags) {
  GlobalMemory::Allocation& allocation = allocation_of(warp, lane, address, size);
  warp.block.races.write(warp.accessor(lane, kAtomic | flags), allocation, address, size, nullptr);
  return written_bytes(warp.thread(lane), allocation, address, size, 0);
}

/// Takes in what the signals at an access's addresses carry, or adds to it, or both.
void exchange_signals(Warp& warp, const Access& access, bool observes, bool signals) {
  for_lanes(access.mask, [&](int lane) {
    GridClock& flag = warp.block.races.flag(access.addresses[lane]);
    if (observes) warp.block.order.observe(warp.index, flag);
    if (signals) warp.block.order.signal(warp.index, flag);
  });
}

[[gnu::always_inline]] inline uint32_t shared_offset(const Warp& warp, int lane, uint64_t address, int size) {
  return within(warp.thread(lane), address, size, warp.block.shared.size(), "shared memory");
}

uint8_t* local_bytes(Warp& warp, int lane, uint64_t address, int size) {
  const size_t each = warp.local.size() / kLanes;
  return &warp.local[lane * each + within(warp.thread(lane), address, size, each, "local memory")];
}

const uint8_t* parameter_bytes(const Warp& warp, int lane, uint64_t address, int size) {
  const std::span<const uint8_t> all = warp.block.parameters;
  return &all[within(warp.thread(lane), address - kFirstParameter, size, all.size(), "the parameters")];
}

/// Calls `visit(part, size)` for the part of the access in each space, with the size as a constant.
template <class Visit>
void for_spaces(const Warp& warp, const Access& access, Visit visit) {
  if (access.space == Space::Generic) {
    for (const Space space : {Space::Global, Space::Shared, Space::Local, Space::Param}) {
      Access part{space, 0, access.size, {}, access.spare, access.is_strong};
      for_lanes(access.mask, [&](int lane) {
        if (space_of(access.addresses[lane]) == space) part.mask |= kLaneBits[lane];
        part.addresses[lane] = access.addresses[lane] - window_of(space);
      });
      if (part.mask != 0) for_spaces(warp, part, visit);
    }
    return;
  }
  check_alignment(warp, access);
  switch (access.size) {
    case 1: return visit(access, std::integral_constant<int, 1>());
    case 2: return visit(access, std::integral_constant<int, 2>());
    case 4: return visit(access, std::integral_constant<int, 4>());
    case 8: return visit(access, std::integral_constant<int, 8>());
    default: return visit(access, std::integral_constant<int, 16>());
  }
}

void load_as(Warp& warp, const Access& access, uint32_t reader_flags, Lanes<Chunk>& values) {
  for_spaces(warp, access, [&]<int Size>(const Access& part, std::integral_constant<int, Size>) {
    const auto gather = [&](auto locate) {
      for_lanes(part.mask, [&](int lane) {
        std::memcpy(values[lane].data(), locate(lane, part.addresses[lane]), Size);
      });
    };
    if (part.space == Space::Global) {
      gather([&](int lane, uint64_t at) {
        return read_global(warp, lane, at, Size, access.spare, access.is_strong ? kAtomic : 0);
      });
      if (access.is_strong) exchange_signals(warp, part, true, false);
      warp.counts->sectors_read += count_sectors(part);
    } else if (part.space == Space::Shared) {
      gather([&](int lane, uint64_t at) {
        return warp.block.shared.read<Size>(shared_offset(warp, lane, at, Size),
                                            warp.thread(lane) | reader_flags, access.spare);
      });
      warp.counts->bank_conflicts += count_bank_conflicts<Size>(part);
    } else if (part.space == Space::Local) {
      gather([&](int lane, uint64_t at) { return local_bytes(warp, lane, at, Size); });
    } else {
      gather([&](int lane, uint64_t at) { return parameter_bytes(warp, lane, at, Size); });
    }
  });
}

void store_as(Warp& warp, const Access& access, uint32_t writer_flags, const Lanes<Chunk>& values) {
  for_spaces(warp, access, [&]<int Size>(const Access& part, std::integral_constant<int, Size>) {
    if (part.space == Space::Param) warp.fail(part.mask, "a kernel cannot write its parameters");
    for_lanes(part.mask, [&](int lane) {
      const uint64_t at = part.addresses[lane];
      const uint8_t* value = values[lane].data();
      if (part.space == Space::Shared) {
        warp.block.shared.write<Size>(shared_offset(warp, lane, at, Size), warp.thread(lane) | writer_flags,
                                      value);
      } else if (part.space == Space::Global) {
        write_global(warp, lane, at, Size, value, access.is_strong ? kAtomic : 0);
      } else {
        std::memcpy(local_bytes(warp, lane, at, Size), value, Size);
      }
    });
    if (part.space == Space::Global && access.is_strong) exchange_signals(warp, part, false, true);
    if (part.space == Space::Global) warp.counts->sectors_written += count_sectors(part);
    if (part.space == Space::Shared) warp.counts->bank_conflicts += count_bank_conflicts<Size>(part);
  });
}

}  // namespace

void load(Warp& warp, const Access& access, Lanes<Chunk>& values) { load_as(warp, access, 0, values); }

void load_for_warp(Warp& warp, const Access& access, Lanes<Chunk>& values) {
  load_as(warp, access, kSeveralLanes, values);
}

void load_prefixes(Warp& warp, const Access& access, const Lanes<uint32_t>& sizes, Lanes<Chunk>& values) {
  Access reading = access;
  for_lanes(access.mask, [&](int lane) {
    if (sizes[lane] > static_cast<uint32_t>(access.size))
      warp.fail(kLaneBits[lane], "the source outgrows the copy");
    if (sizes[lane] == 0) reading.mask &= ~kLaneBits[lane];
  });
  values = {};
  for_spaces(warp, reading, [&]<int Size>(const Access& part, std::integral_constant<int, Size>) {
    for_lanes(part.mask, [&](int lane) {
      const auto copy = [&](auto size) {
        std::memcpy(values[lane].data(), read_global(warp, lane, part.addresses[lane], size), size);
      };
      // The usual case is much faster with a constant size.
      sizes[lane] == Size ? copy(std::integral_constant<int, Size>()) : copy(sizes[lane]);
    });
    warp.counts->sectors_read += count_sectors(part);
  });
}

void store(Warp& warp, const Access& access, const Lanes<Chunk>& values) {
  store_as(warp, access, 0, values);
}

void store_for_warp(Warp& warp, const Access& access, const Lanes<Chunk>& values) {
  store_as(warp, access, kSeveralLanes, values);
}

void require_aligned(const Warp& warp, int lane, uint64_t address, uint64_t size, int alignment) {
  if (address % alignment == 0) return;
  throw Fault(Fault::Misaligned, warp.thread(lane),
              "misaligned access of " + std::to_string(size) + " bytes at " + hex(address) +
                  ", which is not a multiple of " + std::to_string(alignment));
}

uint32_t locate_shared(const Warp& warp, int lane, uint64_t address, uint64_t size, int alignment) {
  require_aligned(warp, lane, address, size, alignment);
  return within(warp.thread(lane), address, size, warp.block.shared.size(), "shared memory");
}

Chunk load_in_bulk(Warp& warp, int lane, GlobalRange range) {
  Chunk chunk{};
  if (range.size == 0) return chunk;
  GlobalMemory::Allocation& allocation = allocation_of(warp, lane, range.address, range.size);
  warp.block.races.read(warp.accessor(lane, kCopied), allocation, range.address, range.size);
  std::memcpy(chunk.data(),
              written_bytes(warp.thread(lane), allocation, range.address, range.size, range.size),
              range.size);
  return chunk;
}

void store_in_bulk(Warp& warp, int lane, GlobalRange range, Chunk chunk, bool adds) {
  if (!adds) return write_global(warp, lane, range.address, range.size, chunk.data(), kCopied);
  uint8_t* bytes = update_global(warp, lane, range.address, range.size, kCopied);
  std::array<float, 4> sums{};
  std::memcpy(sums.data(), bytes, range.size);
  for (int i = 0; i < 4; ++i) sums[i] += element_of<float>(chunk, i);
  std::memcpy(bytes, sums.data(), range.size);
}

void update(Warp& warp, const Access& access, const std::function<void(int lane, uint8_t* bytes)>& change) {
  for_spaces(warp, access, [&](const Access& part, int size) {
    const bool is_global = part.space == Space::Global;
    if (!is_global && part.space != Space::Shared)
      warp.fail(part.mask, "atomics need global or shared memory");
    for_lanes(part.mask, [&](int lane) {
      const uint64_t at = part.addresses[lane];
      change(lane, is_global ? update_global(warp, lane, at, size, 0)
                             : warp.block.shared.update(shared_offset(warp, lane, at, size), size,
                                                        warp.thread(lane)));
    });
    if (is_global) exchange_signals(warp, part, true, true);
    if (is_global) warp.counts->sectors_written += count_sectors(part);
  });
}

}  // namespace gpusim
