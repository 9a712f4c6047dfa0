#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "attnc/runtime/warning.h"

#pragma GCC visibility push(default)

namespace attnc {

/// Compiled kernels for any target, a file each in `folder`/kernels, shared by threads and processes.
///
/// A cache only saves time, so `find` and `put` never fail: a folder that is read-only, full or open to other
/// users gets one warning. Nothing is made on disk before the first `put`.
class DiskCache {
 public:
  struct Usage {
    std::uint64_t entries = 0;
    std::uint64_t bytes = 0;
  };

  DiskCache(std::filesystem::path folder, std::uint64_t limit);

  /// The bytes that were put under `key`. A damaged entry is a miss.
  std::optional<std::string> find(std::string_view key);
  /// Stores an entry, then evicts those used longest ago until the rest fit in the limit.
  void put(std::string_view key, std::string_view bytes);
  /// Removes the entries and no other file. Throws an Error if one cannot be removed.
  void clear();

  Usage usage() const;
  const std::filesystem::path& folder() const { return folder_; }
  std::uint64_t limit() const { return limit_; }

 private:
  std::filesystem::path entry_path(std::string_view key) const;
  bool is_trusted();
  void give_warning(std::string_view cause);

  std::filesystem::path folder_;
  std::filesystem::path kernels_;
  std::uint64_t limit_;
  WarnOnce warn_once_;
};

}  // namespace attnc

#pragma GCC visibility pop
