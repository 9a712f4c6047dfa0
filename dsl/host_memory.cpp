#include "attnc/dsl/host_memory.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "attnc/dsl/error.h"

namespace attnc {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
/// From this size on, malloc tends to give what is freed back to the system.
constexpr size_t kSmallestSpare = size_t{128} << 10;
constexpr size_t kMostSpareBytes = size_t{32} << 20;

/// Freed blocks, the oldest first. Nobody waits for the lock, since a fork may have left it held.
class Spares {
 public:
  /// Null if none has that size.
  void* take(size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    const auto found = std::ranges::find(blocks_.rbegin(), blocks_.rend(), bytes, &Block::bytes);
    if (found == blocks_.rend()) return nullptr;
    void* memory = found->memory;
    total_ -= bytes;
    blocks_.erase(std::next(found).base());
    return memory;
  }

  void keep(void* memory, size_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return std::free(memory);
    blocks_.push_back({memory, bytes});
    for (total_ += bytes; total_ > kMostSpareBytes; blocks_.erase(blocks_.begin())) {
      total_ -= blocks_[0].bytes;
      std::free(blocks_[0].memory);
    }
  }

 private:
  struct Block {
    void* memory;
    size_t bytes;
  };

  std::mutex mutex_;
  std::vector<Block> blocks_;
  size_t total_ = 0;
};

void* fresh_memory(size_t bytes, size_t alignment) {
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, std::max<size_t>(bytes, 1)) != 0)
    throw Error(fmt::format("out of memory: a tensor needs {} bytes", bytes));
  return memory;
}

}  // namespace

std::shared_ptr<void> allocate_on_host(size_t bytes) {
  constexpr size_t kCacheLine = 64;
  if (bytes < kSmallestSpare) return {fresh_memory(bytes, kCacheLine), std::free};
  if (bytes >= 2 * kHugePage) {
    void* memory = fresh_memory(bytes, kHugePage);
    madvise(memory, bytes, MADV_HUGEPAGE);
    return {memory, std::free};
  }
  // Never destroyed, since a tensor may outlive every static.
  static auto* const spares = new Spares;
  void* spare = spares->take(bytes);
  return {spare != nullptr ? spare : fresh_memory(bytes, kCacheLine),
          [bytes](void* memory) { spares->keep(memory, bytes); }};
}

}  // namespace attnc
