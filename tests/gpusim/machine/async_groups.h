#pragma once

#include "machine/lanes.h"

namespace gpusim {

/// A warp's asynchronous operations that have not been waited for. Each lane commits its own groups of them.
template <class Operation>
class AsyncGroups {
 public:
  void issue(int lane, Operation operation) {
    pending_.push_back({std::move(operation), committed_[lane], lane});
  }

  void commit(Mask mask) {
    for_lanes(mask, [&](int lane) { ++committed_[lane]; });
  }

  /// Calls `complete(lane, operation)` for all but the `newest` groups of each lane.
  template <class Complete>
  void wait(Mask mask, uint32_t newest, Complete complete) {
    std::erase_if(pending_, [&](const Pending& pending) {
      if ((mask & kLaneBits[pending.lane]) == 0 || pending.group + newest >= committed_[pending.lane])
        return false;
      complete(pending.lane, pending.operation);
      return true;
    });
  }

  /// The same for all of their operations, committed or not.
  template <class Complete>
  void hand_over(Mask mask, Complete complete) {
    std::erase_if(pending_, [&](const Pending& pending) {
      if ((mask & kLaneBits[pending.lane]) == 0) return false;
      complete(pending.lane, pending.operation);
      return true;
    });
  }

  Mask busy_lanes() const {
    Mask lanes = 0;
    for (const Pending& pending : pending_) lanes |= kLaneBits[pending.lane];
    return lanes;
  }

  void clear() { pending_.clear(); }

 private:
  struct Pending {
    Operation operation;
    uint32_t group;
    int lane;
  };

  std::vector<Pending> pending_;
  Lanes<uint32_t> committed_{};
};

}  // namespace gpusim
