#include "machine/shared_memory.h"

#include "machine/fault.h"

namespace gpusim {

void SharedMemory::start_block() {
  std::ranges::fill(data_, 0xff);
  std::ranges::fill(written_, kUnwritten);
  std::ranges::fill(read_, 0);
  std::ranges::fill(borrowers_, 0);
  warp_syncs_ = {};
  own_fences_ = published_fences_ = {};
  fenced_ = {};
  now_ = barrier_ = kTick;
}

void SharedMemory::sync_block() {
  barrier_ = tick();
  fenced_.fill(std::ranges::max(fenced_));
  published_fences_ = own_fences_;
}

void SharedMemory::fence_proxy(int warp, Mask lanes) {
  tick();
  for_lanes(lanes, [&](int lane) { own_fences_[warp * kLanes + lane] = now_; });
  fenced_[warp] = barrier_;
}

const uint8_t* SharedMemory::borrow(uint32_t address, int warp) {
  const uint8_t* bytes = read<kChunk>(address, whole(warp), 0);
  ++borrowers_[address / kChunk];
  if (latest<kChunk>(&written_[address]) < fenced_[warp]) return bytes;
  for (uint32_t at = address; at < address + kChunk; ++at) {
    const Stamp write = written_[at];
    const uint32_t writer = write % kSeveralLanes;
    const Stamp fence = (static_cast<int>(warp_of(write)) == warp ? own_fences_ : published_fences_)[writer];
    if (write < std::max(fence, fenced_[warp])) continue;
    throw Fault(Fault::Other, warp * kLanes,
                "no proxy fence lies between this wgmma and thread " + std::to_string(writer) +
                    "'s write to shared memory at byte " + std::to_string(at));
  }
  return bytes;
}

void SharedMemory::give_back(uint32_t address, int warp) {
  --borrowers_[address / kChunk];
  note_read<kChunk>(address, whole(warp));
}

uint8_t* SharedMemory::update(uint32_t address, int size, uint32_t thread) {
  if (borrowers_[address / kChunk] != 0) fail_borrowed(address, thread);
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

void SharedMemory::fail_borrowed(uint32_t address, uint32_t thread) {
  throw Fault(Fault::Other, thread,
              "race on shared memory at byte " + std::to_string(address) +
                  ": this write meets a wgmma that has not been waited for");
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
