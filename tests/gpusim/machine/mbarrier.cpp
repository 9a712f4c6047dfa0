#include "machine/mbarrier.h"

#include "machine/access.h"

namespace gpusim {
namespace {

/// An mbarrier's eight bytes hold this plus its index, so that a stray write to them is noticed.
constexpr uint64_t kMbarrierMark = 0x6d62'6172'0000'0000;
/// Of its counts of arrivals and of bytes.
constexpr int64_t kMbarrierLimit = (1 << 20) - 1;

void write_mark(Warp& warp, int lane, uint64_t address, uint64_t mark) {
  warp.block.shared.write<8>(locate_shared(warp, lane, address, 8, 8), warp.thread(lane),
                             std::bit_cast<std::array<uint8_t, 8>>(mark).data());
}

}  // namespace

void Mbarrier::initialize(Warp& warp, int lane, uint64_t address, uint32_t count) {
  if (count == 0 || count > kMbarrierLimit)
    warp.fail(kLaneBits[lane], "an mbarrier cannot count " + std::to_string(count) + " arrivals");
  std::vector<Mbarrier>& all = warp.block.mbarriers;
  const size_t index = std::ranges::find(all, address, &Mbarrier::address_) - all.begin();
  if (index == kMaxMbarriers) warp.fail(kLaneBits[lane], "so many mbarriers are not modelled");
  write_mark(warp, lane, address, kMbarrierMark + index);
  const Mbarrier fresh(index, address, count);
  if (index == all.size()) return all.push_back(fresh);
  all[index] = fresh;
}

void Mbarrier::invalidate(Warp& warp, int lane, uint64_t address) {
  at(warp, lane, address);
  write_mark(warp, lane, address, 0);
}

Mbarrier& Mbarrier::at(Warp& warp, int lane, uint64_t address) {
  uint64_t mark = 0;
  std::memcpy(&mark,
              warp.block.shared.read<8>(locate_shared(warp, lane, address, 8, 8), warp.thread(lane), 8),
              sizeof(mark));
  if (mark - kMbarrierMark >= warp.block.mbarriers.size())
    warp.fail(kLaneBits[lane], "no mbarrier has been initialised at byte " + std::to_string(address));
  return warp.block.mbarriers[mark - kMbarrierMark];
}

uint32_t Mbarrier::track_copy() {
  phases_with_copies_ = phase_ + 1;
  return kCopied | index_;
}

void Mbarrier::expect_bytes(Warp& warp, int64_t bytes) {
  bytes_ += bytes;
  if (std::abs(bytes_) > kMbarrierLimit) warp.fail(kAllLanes, "too many bytes: " + describe());
  end_phase_if_complete(warp);
}

void Mbarrier::release(Warp& warp) { warp.block.order.release(warp.index, arrived_); }

void Mbarrier::arrive(Warp& warp, int lane, uint32_t count) {
  if (count > pending_) warp.fail(kLaneBits[lane], "too many arrivals: " + describe());
  pending_ -= count;
  end_phase_if_complete(warp);
}

void Mbarrier::end_phase_if_complete(Warp& warp) {
  if (pending_ != 0 || bytes_ != 0) return;
  ++phase_;
  pending_ = count_;
  ended_ = arrived_;
  ended_.known[kMaxWarps + index_] = warp.block.order.tick();
}

bool Mbarrier::test(Warp& warp, uint32_t parity) {
  if (phase_ % 2 == parity) return false;
  phases_seen_ = phase_;
  warp.block.order.acquire(warp.index, ended_);
  return true;
}

std::string Mbarrier::describe() const {
  return "phase " + std::to_string(phase_) + " of the mbarrier at byte " + std::to_string(address_) +
         " lacks " + std::to_string(pending_) + " of " + std::to_string(count_) + " arrivals and " +
         std::to_string(bytes_) + " bytes";
}

}  // namespace gpusim
