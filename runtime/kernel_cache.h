#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "attnc/runtime/disk_cache.h"
#include "attnc/runtime/recipe.h"

#pragma GCC visibility push(default)

namespace attnc {

struct CacheInfo {
  std::filesystem::path folder;
  std::uint64_t entries = 0;  ///< Kernels on disk.
  std::uint64_t bytes = 0;
  std::uint64_t limit = 0;
  // How this process came by the kernels that it asked for.
  std::uint64_t compilations = 0;
  std::uint64_t memory_hits = 0;
  std::uint64_t disk_hits = 0;
};

/// Loaded kernels for any target, in memory in front of a DiskCache. Any thread may call any method.
class KernelCache {
 public:
  using Compiler = std::function<std::string(const Recipe&)>;

  KernelCache(std::filesystem::path folder, std::uint64_t limit) : disk_(std::move(folder), limit) {}

  /// The `Loaded` that is constructed from the recipe's compiled bytes. One recipe always goes with one type.
  ///
  /// Threads that want the same recipe wait for one compilation, and hold up no others. If it fails they
  /// all get its exception, and the next call tries again.
  template <typename Loaded>
  std::shared_ptr<const Loaded> get(const Recipe& recipe, const Compiler& compile) {
    const Loader load = [](std::string_view bytes) { return std::make_shared<const Loaded>(bytes); };
    return std::static_pointer_cast<const Loaded>(get_any(recipe, compile, load));
  }

  CacheInfo info() const;
  /// For compiled things whose key cannot be known before they are compiled.
  DiskCache& disk() { return disk_; }
  /// Empties the disk cache. Kernels in memory stay, since callers may be running them.
  void clear() { disk_.clear(); }

 private:
  using Any = std::shared_ptr<const void>;
  using Loader = std::function<Any(std::string_view)>;

  Any get_any(const Recipe& recipe, const Compiler& compile, const Loader& load);
  Any produce(const std::string& key, const Recipe& recipe, const Compiler& compile, const Loader& load);

  DiskCache disk_;
  std::mutex mutex_;  ///< Guards only the map.
  std::map<std::string, std::shared_future<Any>> loaded_;
  std::atomic<std::uint64_t> compilations_;
  std::atomic<std::uint64_t> memory_hits_;
  std::atomic<std::uint64_t> disk_hits_;
};

/// The process's cache, placed and limited by the environment at the first call.
KernelCache& default_kernel_cache();

/// Describes the default cache.
CacheInfo cache_info();

/// Removes the default cache's kernels from the disk. Tuning results and all other files stay.
void clear_cache();

}  // namespace attnc

#pragma GCC visibility pop
