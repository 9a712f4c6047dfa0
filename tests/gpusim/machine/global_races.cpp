#include "machine/global_races.h"

#include <algorithm>

#include "machine/fault.h"

namespace gpusim {

GlobalRaces::~GlobalRaces() {
  for (GlobalMemory::Allocation* allocation : watched_) allocation->is_watched = false;
}

bool GlobalRaces::races(Mark earlier, Accessor by) {
  if (earlier.stamp == 0 || (earlier.stamp & by.thread & kAtomic) != 0) return false;
  if (earlier.stamp & kCopied) return true;
  const uint32_t warp = warp_of(by.thread);
  const Clock& clock = by.order.clock(warp);
  if (earlier.block == by.order.block() &&
      (warp_of(earlier.stamp) == warp || earlier.stamp < clock.known[warp_of(earlier.stamp)])) {
    return false;
  }
  return !clock.grid.covers(earlier.block, earlier.stamp);
}

void GlobalRaces::require_fenced(Mark earlier, const char* earlier_access, Accessor by) {
  if (earlier.stamp == 0 || earlier.is_bulk ||
      by.order.clock(warp_of(by.thread)).grid.has_fenced(earlier.block, earlier.stamp))
    return;
  throw Fault(Fault::Other, by.thread % kSeveralLanes,
              std::string("no proxy fence for global memory lies between this bulk copy and a ") +
                  earlier_access + " by thread " + std::to_string(earlier.stamp % kSeveralLanes) +
                  " of block " + std::to_string(earlier.block));
}

GlobalRaces::Page* GlobalRaces::find_page(uint64_t address) {
  if (const uint64_t number = address / kPageBytes; number != recent_.first) {
    const auto found = pages_.find(number);
    recent_ = {number, found == pages_.end() ? nullptr : &found->second};
  }
  return recent_.second;
}

GlobalRaces::Page& GlobalRaces::make_page(GlobalMemory::Allocation& allocation, uint64_t address) {
  if (!allocation.is_watched) watched_.push_back(&allocation);
  allocation.is_watched = true;
  if (!find_page(address)) recent_.second = &pages_[address / kPageBytes];
  return *recent_.second;
}

void GlobalRaces::check_read(Accessor by, GlobalMemory::Allocation& allocation, uint64_t address, int size) {
  Page* page = notes_every_read_ ? &make_page(allocation, address) : find_page(address);
  if (!page) return;
  const Mark* writers = &page->written[address % kPageBytes];
  for (int i = 0; i < size; ++i) {
    if ((i == 0 || writers[i] != writers[i - 1]) && races(writers[i], by))
      fail(by, "read", writers[i], "write", allocation, address + i);
    if (by.thread & kCopied) require_fenced(writers[i], "write", by);
  }
  page->read.resize(kPageBytes);
  // A bulk load counts as read when it starts.
  Mark reader = mark_of(by);
  reader.stamp &= ~kCopied;
  std::fill_n(&page->read[address % kPageBytes], size, reader);
}

void GlobalRaces::write(Accessor by, GlobalMemory::Allocation& allocation, uint64_t address, int size,
                        const uint8_t* value) {
  Page& page = make_page(allocation, address);
  const uint8_t* old = allocation.data.get() + (address - allocation.address);
  Mark* writers = &page.written[address % kPageBytes];
  for (int i = 0; i < size; ++i) {
    if (writers[i].stamp != 0 && races(writers[i], by) && (!value || value[i] != old[i]))
      fail(by, "write", writers[i], "write", allocation, address + i);
    if (by.thread & kCopied) require_fenced(writers[i], "write", by);
  }
  for (int i = 0; i < size && !page.read.empty(); ++i) {
    const Mark reader = page.read[address % kPageBytes + i];
    if (races(reader, by)) fail(by, "write", reader, "read", allocation, address + i);
    if (by.thread & kCopied) require_fenced(reader, "read", by);
  }
  std::fill_n(writers, size, mark_of(by));
}

void GlobalRaces::land(Accessor by, uint64_t address, int size) {
  Mark* writers = &find_page(address)->written[address % kPageBytes];
  for (Mark* mark = writers; mark != writers + size; ++mark) {
    if (mark->block == by.order.block() && (mark->stamp & (kCopied | (kAtomic - 1))) == (kCopied | by.thread))
      mark->stamp = mark_of(by).stamp | (mark->stamp & kAtomic);
  }
}

void GlobalRaces::fail(Accessor by, const char* access, Mark other, const char* other_access,
                       const GlobalMemory::Allocation& allocation, uint64_t address) {
  const std::string who = " by thread " + std::to_string(other.stamp % kSeveralLanes) + " of block " +
                          std::to_string(other.block);
  throw Fault(Fault::Other, by.thread % kSeveralLanes,
              "race on global memory at offset " + std::to_string(address - allocation.address) +
                  " of an allocation of " + std::to_string(allocation.size) + " bytes: this " + access +
                  (other.stamp & kCopied ? " meets a bulk store" + who + " that has not been waited for"
                                         : std::string(" and a ") + other_access + who + " are not ordered"));
}

}  // namespace gpusim
