#pragma once

#include <string>

#include "machine/ordering.h"

namespace gpusim {

struct Warp;

/// A barrier in shared memory. A phase ends when it has had all its arrivals and all the bytes that they
/// announced, and whoever sees that it has ended is ordered after both.
class Mbarrier {
 public:
  static void initialize(Warp& warp, int lane, uint64_t address, uint32_t count);
  static void invalidate(Warp& warp, int lane, uint64_t address);
  /// Fails unless an `initialize` is ordered before this lane.
  static Mbarrier& at(Warp& warp, int lane, uint64_t address);

  uint32_t phase() const { return phase_; }
  /// What stands for a thread in the stamps of the copies that the current phase tracks.
  uint32_t track_copy();

  void expect_arrival() { ++pending_; }
  void expect_bytes(Warp& warp, int64_t bytes);
  void release(Warp& warp);
  void arrive(Warp& warp, int lane, uint32_t count);
  /// Whether the last phase with this parity has ended. If so, the warp acquires what the barrier holds.
  bool test(Warp& warp, uint32_t parity);

  /// Whether it tracks copies that nobody has waited for.
  bool has_unseen_copies() const { return phases_seen_ < phases_with_copies_; }
  std::string describe() const;

 private:
  Mbarrier(uint32_t index, uint32_t address, int64_t count)
      : index_(index), address_(address), count_(count), pending_(count) {}

  void end_phase_if_complete(Warp& warp);

  uint32_t index_, address_;
  int64_t count_, pending_, bytes_ = 0;
  uint32_t phase_ = 0, phases_with_copies_ = 0, phases_seen_ = 0;
  Clock arrived_, ended_;
};

}  // namespace gpusim
