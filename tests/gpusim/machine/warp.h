#pragma once

#include <span>

#include "machine/async_groups.h"
#include "machine/counts.h"
#include "machine/fault.h"
#include "machine/global_races.h"
#include "machine/mbarrier.h"
#include "machine/shared_memory.h"
#include "machine/warpgroup.h"

namespace gpusim {

/// What the warps of a block have in common.
struct Block {
  GlobalMemory& global;
  GlobalRaces& races;
  int device;
  std::span<const uint8_t> parameters;
  Ordering order;
  SharedMemory shared;
  std::vector<Mbarrier> mbarriers;
  /// What setmaxnreg has given up and not taken again, summed over the warps.
  int spare_registers = 0;
};

struct SharedRange {
  uint32_t address;
  int size;
};

struct GlobalRange {
  uint64_t address;
  int size;
};

/// How an instruction that synchronises has gone.
enum class Outcome : uint8_t {
  Passed,
  Signalled,  ///< It has changed something that others may be waiting for.
  Polled,     ///< It may be in a loop that waits for others, so they get a turn.
  Blocked,    ///< It must run again.
};

/// What instructions work on.
struct Warp {
  struct alignas(64) Register {
    Lanes<uint32_t> lanes;
  };

  Block& block;
  int index;
  std::vector<Register> registers;
  /// One lane's after another's.
  std::vector<uint8_t> local;
  AsyncGroups<SharedRange> copies;
  /// For each bulk store, the chunks of shared memory that it reads and the bytes that it writes.
  AsyncGroups<std::vector<uint32_t>> bulk_reads;
  AsyncGroups<std::vector<GlobalRange>> bulk_writes;
  WarpgroupPart warpgroup;
  /// The registers that each thread may use.
  int register_budget = 0;
  /// How many true predicates it brings to a barrier, and once that opens, how many all have brought.
  int votes = 0;
  Outcome outcome = Outcome::Passed;
  /// The index of the mbarrier that its last poll found unfinished, or -1.
  int polled_mbarrier = -1;
  /// The instruction that is running, and its counts.
  const Instruction* instruction = nullptr;
  Counts* counts = nullptr;

  int thread(int lane) const { return index * kLanes + lane; }

  GlobalRaces::Accessor accessor(int lane, Stamp flags = 0) const {
    return {block.order, thread(lane) | flags};
  }

  [[noreturn]] void fail(Mask lanes, const std::string& message) const {
    throw Fault(Fault::Other, thread(std::countr_zero(lanes)), message);
  }

  template <class T>
  T get(Row row, int lane) const {
    const uint32_t low = registers[row].lanes[lane];
    if constexpr (sizeof(T) == 8) {
      return std::bit_cast<T>(uint64_t{registers[row + 1].lanes[lane]} << 32 | low);
    } else if constexpr (sizeof(T) == 4) {
      return std::bit_cast<T>(low);
    } else {
      return static_cast<T>(low);
    }
  }

  template <class T>
  Lanes<T> get(Row row) const {
    return make_lanes([&](int lane) { return get<T>(row, lane); });
  }

  /// The lanes in which a predicate is true.
  Mask where(Row predicate) const {
    Mask mask = 0;
    for (int lane = 0; lane < kLanes; ++lane) mask |= registers[predicate].lanes[lane] & kLaneBits[lane];
    return mask;
  }

  void set(Row row, Mask mask, const Lanes<uint32_t>& values) {
    Lanes<uint32_t>& old = registers[row].lanes;
    if (mask == kAllLanes) {
      old = values;
    } else {
      old = make_lanes([&](int lane) {
        const uint32_t taken = mask & kLaneBits[lane] ? ~0U : 0;
        return (values[lane] & taken) | (old[lane] & ~taken);
      });
    }
  }

  template <class T>
  void set(Row row, Mask mask, const Lanes<T>& values) {
    if constexpr (sizeof(T) == 8) {
      for (int half = 0; half < 2; ++half) {
        set(row + half, mask, make_lanes([&](int lane) {
              return static_cast<uint32_t>(std::bit_cast<uint64_t>(values[lane]) >> (32 * half));
            }));
      }
    } else if constexpr (sizeof(T) == 4) {
      set(row, mask, std::bit_cast<Lanes<uint32_t>>(values));
    } else {
      set(row, mask, make_lanes([&](int lane) { return static_cast<uint32_t>(values[lane]); }));
    }
  }
};

}  // namespace gpusim
