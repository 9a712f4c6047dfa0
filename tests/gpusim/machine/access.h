#pragma once

#include <cstring>

#include "machine/warp.h"

namespace gpusim {

/// One access by some lanes of a warp. The functions below check it, count it and carry it out.
struct Access {
  Space space;
  Mask mask;
  /// For each lane: 1, 2, 4, 8 or 16 bytes.
  int size;
  Lanes<uint64_t> addresses;
  /// How many of the last bytes of a load may be unwritten, in which case they read as 0xff.
  int spare = 0;
  /// Whether it is volatile or has a memory order. In global memory, such accesses are signals, and do not
  /// race.
  bool is_strong = false;
};

using Chunk = std::array<uint8_t, 16>;

template <class T>
T element_of(const Chunk& chunk, int index) {
  T value;
  std::memcpy(&value, &chunk[index * sizeof(T)], sizeof(T));
  return value;
}

/// Where a space lies among the generic addresses.
constexpr uint64_t window_of(Space space) {
  return space == Space::Global || space == Space::Generic ? 0 : static_cast<uint64_t>(space) << 50;
}

constexpr Space space_of(uint64_t generic_address) {
  for (const Space space : {Space::Shared, Space::Local, Space::Param}) {
    if ((generic_address - window_of(space)) >> 32 == 0) return space;
  }
  return Space::Global;
}

void load(Warp& warp, const Access& access, Lanes<Chunk>& values);
void store(Warp& warp, const Access& access, const Lanes<Chunk>& values);

/// A load whose values go to other lanes than those that give the addresses.
void load_for_warp(Warp& warp, const Access& access, Lanes<Chunk>& values);

/// The same for a store.
void store_for_warp(Warp& warp, const Access& access, const Lanes<Chunk>& values);

/// A global load in which each lane reads only its first `sizes[lane]` bytes, and gets zeros for the others.
void load_prefixes(Warp& warp, const Access& access, const Lanes<uint32_t>& sizes, Lanes<Chunk>& values);

void require_aligned(const Warp& warp, int lane, uint64_t address, uint64_t size, int alignment);

/// Checks that some bytes are in shared memory, and aligned.
uint32_t locate_shared(const Warp& warp, int lane, uint64_t address, uint64_t size, int alignment);

/// Reads shared memory for a wgmma or a bulk store, which has it until SharedMemory::give_back.
inline Chunk borrow(Warp& warp, uint32_t address, uint32_t thread, SharedMemory::Borrower borrower) {
  Chunk chunk;
  if (address + sizeof(chunk) > warp.block.shared.size())
    locate_shared(warp, thread % kLanes, address, sizeof(chunk), 1);
  std::memcpy(chunk.data(), warp.block.shared.borrow(address, thread, borrower), sizeof(chunk));
  return chunk;
}

/// Up to 16 bytes, and then zeros. A box may reach into memory that nothing has written, which reads as 0xff.
Chunk load_in_bulk(Warp& warp, int lane, GlobalRange range);

/// Stores up to 16 bytes, or adds them as f32. They are in flight until GlobalRaces::land.
void store_in_bulk(Warp& warp, int lane, GlobalRange range, Chunk chunk, bool adds);

/// Lets one lane after another change its bytes in place.
void update(Warp& warp, const Access& access, const std::function<void(int lane, uint8_t* bytes)>& change);

}  // namespace gpusim
