#pragma once

#include <memory>

#include "machine/counts.h"
#include "machine/global_memory.h"
#include "ptx/kernel.h"

namespace gpusim {

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  int device;
  Dim3 grid, block;
  uint32_t dynamic_shared_bytes;
  std::vector<uint8_t> parameters;
  /// How many blocks the device holds at once.
  int resident_blocks = 1;
  /// Decides how warps and blocks interleave.
  uint64_t seed = 0;
};

/// Runs the blocks, and returns the counts of each instruction. Throws a Fault that names the
/// kernel, the block, the thread and the line.
std::vector<Counts> execute(const Launch& launch, GlobalMemory& memory);

/// The counts of a launch, as one line of JSON.
std::string report(const Launch& launch, const std::vector<Counts>& counts);

}  // namespace gpusim
