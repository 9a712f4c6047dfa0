#pragma once

#include <unordered_map>

#include "machine/global_memory.h"
#include "machine/ordering.h"

namespace gpusim {

/// Finds races in global memory within one launch, from the last write and the last read of each byte.
class GlobalRaces {
 public:
  /// `thread` may have kAtomic: such accesses do not race with each other. With kCopied it is a bulk copy,
  /// whose stores race with everything else until they land.
  struct Accessor {
    const Ordering& order;
    uint32_t thread;
  };

  /// Most reads are of inputs. So unless `notes_every_read`, only those of pages that the launch has written
  /// are noted.
  explicit GlobalRaces(bool notes_every_read) : notes_every_read_(notes_every_read) {}
  GlobalRaces(const GlobalRaces&) = delete;
  ~GlobalRaces();

  /// An access lies within 16 aligned bytes.
  void read(Accessor by, GlobalMemory::Allocation& allocation, uint64_t address, int size) {
    if (allocation.is_watched || notes_every_read_) check_read(by, allocation, address, size);
  }
  /// Comes before the write itself. Threads may race to write the same `value`, which is null for an update.
  void write(Accessor by, GlobalMemory::Allocation& allocation, uint64_t address, int size,
             const uint8_t* value);
  void land(Accessor by, uint64_t address, int size);

  /// What the signals written to an address have released.
  GridClock& flag(uint64_t address) { return flags_[address]; }

 private:
  static constexpr uint64_t kPageBytes = 1024;

  struct Mark {
    uint32_t block : 31 = 0;
    /// Whether it went through the asynchronous proxy.
    bool is_bulk : 1 = false;
    /// 0 if there has been no access.
    Stamp stamp = 0;

    bool operator==(const Mark&) const = default;
  };

  struct Page {
    std::array<Mark, kPageBytes> written;
    /// Empty until the first read.
    std::vector<Mark> read;
  };

  static Mark mark_of(Accessor by) {
    return {by.order.block(), (by.thread & kCopied) != 0, by.order.now() | by.thread};
  }
  static bool races(Mark earlier, Accessor by);
  /// A bulk copy sees a thread's own access only after a proxy fence. Its completion is a fence the other
  /// way.
  static void require_fenced(Mark earlier, const char* earlier_access, Accessor by);
  [[noreturn]] static void fail(Accessor by, const char* access, Mark other, const char* other_access,
                                const GlobalMemory::Allocation& allocation, uint64_t address);

  Page* find_page(uint64_t address);
  Page& make_page(GlobalMemory::Allocation& allocation, uint64_t address);
  void check_read(Accessor by, GlobalMemory::Allocation& allocation, uint64_t address, int size);

  bool notes_every_read_;
  std::unordered_map<uint64_t, Page> pages_;
  /// The last answer of `find_page`.
  std::pair<uint64_t, Page*> recent_{};
  std::vector<GlobalMemory::Allocation*> watched_;
  std::unordered_map<uint64_t, GridClock> flags_;
};

}  // namespace gpusim
