#pragma once

#include <map>
#include <memory>

#include "machine/lanes.h"

namespace gpusim {

/// Who made an access and when: a flag, 19 bits of the block's time, two more flags and a thread. So among
/// the stamps of threads, the later ones are greater.
using Stamp = uint32_t;
/// The thread acted for its whole warp.
constexpr Stamp kSeveralLanes = 1 << 10;
constexpr Stamp kAtomic = 1 << 11;
constexpr Stamp kTick = 1 << 12;
/// A copy made the access. The mbarrier that tracks it stands in the place of the thread.
constexpr Stamp kCopied = 1U << 31;
/// With kCopied: it was a cp.async, which does not use the asynchronous proxy.
constexpr Stamp kGenericProxy = kAtomic;

constexpr int kMaxWarps = 32;
constexpr int kMaxMbarriers = 96;

constexpr uint32_t warp_of(Stamp stamp) { return stamp / kLanes % kMaxWarps; }
constexpr uint32_t whole_warp(int warp) { return warp * kLanes | kSeveralLanes; }
constexpr Stamp time_of(Stamp stamp) { return stamp & ~kCopied & -kTick; }
/// Agents are the warps, and after them the mbarriers, each of which stands for the copies that it tracks.
constexpr uint32_t agent_of(Stamp stamp) {
  return stamp & kCopied ? kMaxWarps + stamp % kSeveralLanes : warp_of(stamp);
}

/// What is known through global memory: for some blocks, a time for each of their warps.
class GridClock {
 public:
  using Times = std::array<Stamp, kMaxWarps>;

  GridClock() = default;
  GridClock(uint32_t block, const Times& times);

  void join(const GridClock& other);
  bool covers(uint32_t block, Stamp stamp) const;
  /// Says that all which it covers has passed a proxy fence for global memory too.
  void fence();
  bool has_fenced(uint32_t block, Stamp stamp) const;

 private:
  struct Entry {
    Times known{}, fenced{};

    bool operator==(const Entry&) const = default;
  };
  using Entries = std::map<uint32_t, Entry>;

  bool is_before(Times Entry::* times, uint32_t block, Stamp stamp) const;

  /// Clocks are handed on far more often than they change.
  std::shared_ptr<const Entries> blocks_;
};

/// A vector clock, which a warp holds and a barrier hands on.
struct Clock {
  using Times = std::array<Stamp, kMaxWarps + kMaxMbarriers>;

  /// Each agent's accesses before this time have happened before whatever the holder does next.
  Times known{};
  /// Its writes before this time have passed a proxy fence too.
  Times fenced{};
  GridClock grid;

  void join(const Clock& other);
};

/// Says which accesses of a block happen before which, whatever order the interpreter runs them in.
///
/// Between warps, any lane releases and acquires for its whole warp. Within one, lanes must synchronise.
class Ordering {
 public:
  explicit Ordering(int warps) : warps_(warps) {}

  void start_block(uint32_t index);
  uint32_t block() const { return block_; }
  Stamp now() const { return now_; }
  Stamp tick();
  /// Every thread's stamp below this is ordered before every thread.
  Stamp last_block_barrier() const { return barrier_; }
  const Clock& clock(int warp) const { return warps_[warp].clock; }

  void release(int warp, Clock& into);
  void acquire(int warp, const Clock& from) { warps_[warp].clock.join(from); }
  void sync_warp(int warp) { warps_[warp].clock.known[warp] = tick(); }
  /// The warps in a mask leave a barrier together, knowing what they and `arrived` know.
  void sync_warps(Mask warps, Clock arrived);

  /// Shows the asynchronous proxy the writes that are ordered before these lanes.
  void fence_proxy(int warp, Mask lanes);
  bool is_fenced(Stamp write, int warp) const {
    return time_of(write) < clock(warp).fenced[agent_of(write)] ||
           (write & (kCopied | kGenericProxy)) == kCopied || is_fenced_by_writer(write, warp);
  }

  /// The same for the accesses to global memory that are ordered before the warp.
  void fence_global_proxy(int warp);

  /// A warp's signal in global memory carries what preceded its last release, and the signals that it has
  /// seen take effect at its next acquire.
  void release_to_grid(int warp);
  void acquire_from_grid(int warp) { warps_[warp].clock.grid.join(warps_[warp].seen); }
  void signal(int warp, GridClock& flag) const { flag.join(warps_[warp].released); }
  void observe(int warp, const GridClock& flag) { warps_[warp].seen.join(flag); }

  bool is_ordered(Stamp earlier, uint32_t thread) const {
    return earlier < barrier_ || time_of(earlier) < clock(warp_of(thread)).known[agent_of(earlier)] ||
           ((earlier & (kCopied | (kAtomic - 1))) == thread && thread < kSeveralLanes);
  }

 private:
  struct PartialFence {
    Stamp time;
    Mask lanes;
  };

  struct WarpState {
    Clock clock;
    std::vector<PartialFence> partial_fences;
    GridClock released, seen;
  };

  bool is_fenced_by_writer(Stamp write, int warp) const;
  /// All that a warp knows, its own accesses so far included.
  GridClock grid_clock_of(int warp);

  std::vector<WarpState> warps_;
  uint32_t block_ = 0;
  Stamp now_ = 0, barrier_ = 0;
};

}  // namespace gpusim
