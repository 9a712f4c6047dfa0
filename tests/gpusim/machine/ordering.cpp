#include "machine/ordering.h"

#include <algorithm>

#include "machine/fault.h"

namespace gpusim {
namespace {

template <size_t Size>
void raise(std::array<Stamp, Size>& times, const std::array<Stamp, Size>& others) {
  std::array<Stamp, Size> result;
  for (size_t i = 0; i < Size; ++i) result[i] = std::max(times[i], others[i]);
  times = result;
}

}  // namespace

GridClock::GridClock(uint32_t block, const Times& times)
    : blocks_(std::make_shared<const Entries>(Entries{{block, {times}}})) {}

void GridClock::join(const GridClock& other) {
  if (!blocks_) blocks_ = other.blocks_;
  if (!other.blocks_ || blocks_ == other.blocks_) return;
  auto both = std::make_shared<Entries>(*blocks_);
  for (const auto& [block, entry] : *other.blocks_) {
    raise((*both)[block].known, entry.known);
    raise((*both)[block].fenced, entry.fenced);
  }
  if (*both != *blocks_) blocks_ = *both == *other.blocks_ ? other.blocks_ : both;
}

bool GridClock::covers(uint32_t block, Stamp stamp) const { return is_before(&Entry::known, block, stamp); }

bool GridClock::has_fenced(uint32_t block, Stamp stamp) const {
  return is_before(&Entry::fenced, block, stamp);
}

void GridClock::fence() {
  auto all = std::make_shared<Entries>(*blocks_);
  for (auto& [block, entry] : *all) entry.fenced = entry.known;
  blocks_ = all;
}

bool GridClock::is_before(Times Entry::* times, uint32_t block, Stamp stamp) const {
  if (!blocks_) return false;
  const auto found = blocks_->find(block);
  return found != blocks_->end() && stamp < (found->second.*times)[warp_of(stamp)];
}

void Clock::join(const Clock& other) {
  raise(known, other.known);
  raise(fenced, other.fenced);
  grid.join(other.grid);
}

void Ordering::start_block(uint32_t index) {
  std::ranges::fill(warps_, WarpState());
  block_ = index;
  now_ = barrier_ = kTick;
}

Stamp Ordering::tick() {
  if (now_ >= kCopied - 2 * kTick)
    throw Fault(Fault::Other, 0, "half a million synchronisations in a block are not modelled");
  return now_ += kTick;
}

void Ordering::release(int warp, Clock& into) {
  into.join(clock(warp));
  into.known[warp] = tick();
}

void Ordering::sync_warps(Mask warps, Clock arrived) {
  tick();
  for_lanes(warps, [&](int warp) {
    arrived.join(clock(warp));
    arrived.known[warp] = now_;
  });
  for_lanes(warps, [&](int warp) { warps_[warp].clock = arrived; });
  if (std::popcount(warps) == std::ssize(warps_)) barrier_ = now_;
}

void Ordering::fence_proxy(int warp, Mask lanes) {
  Clock& own = warps_[warp].clock;
  raise(own.fenced, own.known);
  if (lanes == kAllLanes) {
    own.fenced[warp] = tick();
  } else {
    warps_[warp].partial_fences.push_back({tick(), lanes});
  }
}

bool Ordering::is_fenced_by_writer(Stamp write, int warp) const {
  if (write & kCopied) return false;
  const uint32_t writer = warp_of(write);
  const Stamp horizon = static_cast<int>(writer) == warp ? now_ : clock(warp).known[writer];
  const std::vector<PartialFence>& fences = warps_[writer].partial_fences;
  return std::any_of(std::ranges::upper_bound(fences, write, {}, &PartialFence::time), fences.end(),
                     [&](const PartialFence& fence) {
                       return fence.time <= horizon && (fence.lanes & kLaneBits[write % kLanes]) != 0;
                     });
}

GridClock Ordering::grid_clock_of(int warp) {
  GridClock::Times times;
  std::copy_n(clock(warp).known.begin(), kMaxWarps, times.begin());
  times[warp] = tick();
  GridClock all(block_, times);
  all.join(clock(warp).grid);
  return all;
}

void Ordering::fence_global_proxy(int warp) {
  warps_[warp].clock.grid = grid_clock_of(warp);
  warps_[warp].clock.grid.fence();
}

void Ordering::release_to_grid(int warp) { warps_[warp].released = grid_clock_of(warp); }

}  // namespace gpusim
