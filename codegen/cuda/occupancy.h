#pragma once

#include <cstdint>

namespace attnc::cuda {

/// How many blocks with `bytes` of shared memory fit a multiprocessor on which one block may have `most`. The
/// driver keeps 1 KiB beside each block's own, so the multiprocessor has that much more than `most`.
inline int64_t blocks_in_shared_memory(int64_t bytes, int64_t most) {
  constexpr int64_t kReserved = 1024;
  return (most + kReserved) / (bytes + kReserved);
}

}  // namespace attnc::cuda
