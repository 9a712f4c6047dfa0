#pragma once

#include <functional>

#include "attnc/runtime/cuda/context.h"

namespace attnc::cuda {

/// Times work on a GPU's default stream, with events.
///
/// Each call starts with none of its data in the L2 cache, as in a model whose other layers ran in between.
/// The host's time to queue it is left out.
class ColdClock {
 public:
  explicit ColdClock(Device device);

  /// The seconds that the GPU spends on each of `count` calls of `run`.
  std::vector<double> time(const std::function<void()>& run, int64_t count) const;

 private:
  void evict() const;

  /// Zeros, several times the size of the cache.
  Tensor ballast_;
  Handle reader_;
};

}  // namespace attnc::cuda
