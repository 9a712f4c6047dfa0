#pragma once

#include <cstdint>

namespace gpusim {

struct Counts {
  /// One for each time that a warp, or a diverged part of one, reaches an instruction.
  uint64_t instructions = 0;
  uint64_t mma = 0;
  /// The part of `mma` that has 8-bit factors.
  uint64_t fp8_mma = 0;
  /// Bulk copies into shared memory, and out of it.
  uint64_t bulk_loads = 0;
  uint64_t bulk_stores = 0;
  /// The distinct 32-byte sectors of global memory that each access of a warp touches, as if there were no
  /// cache.
  uint64_t sectors_read = 0;
  uint64_t sectors_written = 0;
  /// The passes over shared memory beyond those that the width of an access calls for.
  uint64_t bank_conflicts = 0;

  Counts& operator+=(const Counts& other) {
    instructions += other.instructions;
    mma += other.mma;
    fp8_mma += other.fp8_mma;
    bulk_loads += other.bulk_loads;
    bulk_stores += other.bulk_stores;
    sectors_read += other.sectors_read;
    sectors_written += other.sectors_written;
    bank_conflicts += other.bank_conflicts;
    return *this;
  }
};

}  // namespace gpusim
