#include "machine/shared_memory.h"

#include "machine/fault.h"

namespace gpusim {

void SharedMemory::start_block() {
  std::ranges::fill(data_, 0xff);
  std::ranges::fill(written_, kUnwritten);
  std::ranges::fill(read_, 0);
  warp_syncs_ = {};
  now_ = barrier_ = kTick;
}

uint8_t* SharedMemory::update(uint32_t address, int size, uint32_t thread) {
  for (uint32_t at = address; at < address + size; ++at) {
    Stamp& writer = written_[at];
    const bool was_atomic = writer < kInFlight && (writer & kAtomic) != 0;
    if (!was_atomic && !is_ordered(writer, thread)) fail("update", at, thread, writer, "write");
    if (!is_ordered(read_[at], thread)) fail("update", at, thread, read_[at], "read");
    const Stamp mine = now_ | kAtomic | thread;
    writer = was_atomic ? joined(writer, mine, barrier_, warp_syncs_[warp_of(mine)]) : mine;
  }
  return &data_[address];
}

SharedMemory::Stamp SharedMemory::tick() {
  if (now_ >= kInFlight - 2 * kTick)
    throw Fault(Fault::Other, 0, "a million barriers in a block are not modelled");
  return now_ += kTick;
}

bool SharedMemory::is_ordered(Stamp earlier, uint32_t thread) const {
  if (earlier < barrier_) return true;
  if (earlier >= kInFlight || warp_of(earlier) != warp_of(thread)) return false;
  return earlier < warp_syncs_[warp_of(thread)] || (earlier % kAtomic == thread && thread < kSeveralLanes);
}

void SharedMemory::check_read(uint32_t address, int size, uint32_t thread, int spare) const {
  for (uint32_t at = address; at < address + size; ++at) {
    if (written_[at] == kUnwritten && at >= address + size - spare) continue;
    if (!is_ordered(written_[at], thread)) fail("read", at, thread, written_[at], "write");
  }
}

void SharedMemory::check_write(uint32_t address, int size, uint32_t thread, const uint8_t* value) const {
  for (uint32_t at = address; at < address + size; ++at) {
    const Stamp writer = written_[at];
    const bool is_harmless =
        writer == kUnwritten || (writer != kInFlight && data_[at] == value[at - address]);
    if (!is_harmless && !is_ordered(writer, thread)) fail("write", at, thread, writer, "write");
    if (!is_ordered(read_[at], thread)) fail("write", at, thread, read_[at], "read");
  }
}

void SharedMemory::fail(const char* access, uint32_t address, uint32_t thread, Stamp other,
                        const char* other_access) {
  const std::string where = "shared memory at byte " + std::to_string(address);
  std::string message = "race on " + where + ": this " + access;
  if (other == kUnwritten) {
    message = access + (" of unwritten " + where);
  } else if (other == kInFlight) {
    message += " meets an asynchronous copy that has not been waited for";
  } else {
    message += std::string(" and a ") + other_access + " by " +
               (other & kSeveralLanes ? "warp " + std::to_string(warp_of(other))
                                      : "thread " + std::to_string(other % kSeveralLanes)) +
               " have no barrier between them";
  }
  throw Fault(Fault::Other, thread % kSeveralLanes, message);
}

}  // namespace gpusim
