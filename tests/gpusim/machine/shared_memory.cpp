#include "machine/shared_memory.h"

#include "machine/fault.h"

namespace gpusim {

void SharedMemory::start_block() {
  std::ranges::fill(data_, 0xff);
  std::ranges::fill(written_, kUnwritten);
  std::ranges::fill(read_, 0);
  std::ranges::fill(borrowers_, 0);
  std::ranges::fill(warp_reads_, WarpRead());
}

void SharedMemory::check_borrow(uint32_t address, uint32_t thread, Borrower borrower) const {
  check_read(address, kChunk, thread, 0);
  for (uint32_t at = address; at < address + kChunk; ++at) {
    const Stamp write = written_[at];
    if (order_.is_fenced(write, warp_of(thread))) continue;
    throw Fault(Fault::Other, thread % kSeveralLanes,
                std::string("no proxy fence lies between this ") +
                    (borrower == Wgmma ? "wgmma" : "bulk copy") + " and " +
                    (write & kCopied ? "a cp.async" : "thread " + std::to_string(write % kSeveralLanes)) +
                    "'s write to shared memory at byte " + std::to_string(at));
  }
}

uint8_t* SharedMemory::update(uint32_t address, int size, uint32_t thread) {
  if (borrowers_[address / kChunk] != 0) fail_borrowed(address, thread);
  check_readers("update", address, size, thread);
  for (uint32_t at = address; at < address + size; ++at) {
    Stamp& writer = written_[at];
    const bool was_atomic = (writer & (kCopied | kAtomic)) == kAtomic;
    if (!was_atomic && !is_ordered(writer, thread)) fail("update", at, thread, writer, "write");
    const Stamp mine = order_.now() | kAtomic | thread;
    writer = was_atomic ? joined(writer, mine, order_.last_block_barrier(), last_warp_sync(thread)) : mine;
  }
  return &data_[address];
}

void SharedMemory::check_read(uint32_t address, int size, uint32_t thread, int spare) const {
  for (uint32_t at = address; at < address + size; ++at) {
    if (written_[at] == kUnwritten && at >= address + size - spare) continue;
    if (!is_ordered(written_[at], thread)) fail("read", at, thread, written_[at], "write");
  }
}

void SharedMemory::check_write(uint32_t address, int size, uint32_t thread, const uint8_t* value) {
  Stamp cleared = kUnwritten;
  for (uint32_t at = address; at < address + size; ++at) {
    const Stamp writer = written_[at];
    if (writer == cleared || writer == kUnwritten) continue;
    if (is_ordered(writer, thread)) {
      cleared = writer;
    } else if ((writer & kCopied) != 0 || data_[at] != value[at - address]) {
      fail("write", at, thread, writer, "write");
    }
  }
  check_readers("write", address, size, thread);
  std::fill_n(&read_[address], size, 0);
}

void SharedMemory::check_readers(const char* access, uint32_t address, int size, uint32_t thread) const {
  Stamp cleared = 0;
  for (uint32_t at = address; at < address + size; ++at) {
    if (read_[at] != cleared && !is_ordered(read_[at], thread)) fail(access, at, thread, read_[at], "read");
    cleared = read_[at];
  }
  for (int warp = 0; warp < interleaved_warps_; ++warp) {
    const WarpRead& last = warp_reads_[address / kChunk * interleaved_warps_ + warp];
    if (warp == static_cast<int>(warp_of(thread)) || (last.bytes & bytes_of(address, size)) == 0) continue;
    if (!is_ordered(last.stamp, thread)) fail(access, address, thread, whole_warp(warp), "read");
  }
}

void SharedMemory::fail_borrowed(uint32_t address, uint32_t thread) const {
  throw Fault(Fault::Other, thread % kSeveralLanes,
              "race on shared memory at byte " + std::to_string(address) + ": this write meets a " +
                  (borrowers_[address / kChunk] < BulkStore ? "wgmma" : "bulk store") +
                  " that has not been waited for");
}

void SharedMemory::fail(const char* access, uint32_t address, uint32_t thread, Stamp other,
                        const char* other_access) {
  const std::string where = "shared memory at byte " + std::to_string(address);
  std::string message = "race on " + where + ": this " + access;
  if (other == kUnwritten) {
    message = access + (" of unwritten " + where);
  } else if (other == kInFlight) {
    message += " meets an asynchronous copy that has not been waited for";
  } else if (other & kCopied) {
    message += " meets a copy whose phase of its mbarrier has not been waited for";
  } else {
    message += std::string(" and a ") + other_access + " by " +
               (other & kSeveralLanes ? "warp " + std::to_string(warp_of(other))
                                      : "thread " + std::to_string(other % kSeveralLanes)) +
               " have no barrier between them";
  }
  throw Fault(Fault::Other, thread % kSeveralLanes, message);
}

}  // namespace gpusim
