#include "attnc/runtime/disk_cache.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <vector>

#include "attnc/dsl/error.h"
#include "attnc/io/file.h"
#include "attnc/runtime/cache/digest.h"
#include "attnc/runtime/cache/private_folder.h"

namespace attnc {
namespace {

namespace fs = std::filesystem;
using Clock = fs::file_time_type::clock;

constexpr std::string_view kExtension = ".kernel";
constexpr size_t kLargestEntry = size_t{1} << 30;
/// No living writer takes this long over an entry.
constexpr std::chrono::hours kAbandonedAfter{1};

/// An entry's first line: the format's version, and a digest that ties the bytes to their key.
std::string header(std::string_view key, std::string_view bytes) {
  return fmt::format("attnc-kernel 1 {}\n", digest(digest(key).append(bytes)));
}

std::optional<std::string> read_entry(const fs::path& path, std::string_view key) {
  try {
    const std::string entry = read_file(path, kLargestEntry);
    std::string bytes = entry.substr(entry.find('\n') + 1);
    if (!entry.starts_with(header(key, bytes))) return std::nullopt;
    return bytes;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// File systems seldom keep access times, so the modification time records the last use.
void mark_used(const fs::path& path) {
  std::error_code read_only;
  fs::last_write_time(path, Clock::now(), read_only);
}

bool is_entry(const fs::path& path) {
  const std::string stem = path.stem();
  return path.extension() == kExtension && stem.size() == 64 &&
         stem.find_first_not_of("0123456789abcdef") == std::string::npos;
}

/// Whether AtomicFile gave the name.
bool is_temporary(const fs::path& path) {
  return path.filename().string().starts_with(".attnc-") && path.extension() == ".tmp";
}

struct File {
  fs::path path;
  std::uint64_t bytes;
  fs::file_time_type used;
};

std::vector<File> list_files(const fs::path& folder, bool (*wanted)(const fs::path&)) {
  std::vector<File> files;
  std::error_code absent;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, absent)) {
    if (!wanted(file.path())) continue;
    // Another process may remove a file at any moment.
    const std::uint64_t bytes = file.file_size(absent);
    if (absent) continue;
    const fs::file_time_type used = file.last_write_time(absent);
    if (!absent) files.push_back({file.path(), bytes, used});
  }
  return files;
}

void remove_file(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  if (error) throw Error(fmt::format("cannot remove '{}': {}", path.string(), error.message()));
}

void sweep_abandoned(const fs::path& folder) {
  for (const File& file : list_files(folder, is_temporary)) {
    if (Clock::now() - file.used > kAbandonedAfter) remove_file(file.path);
  }
}

void evict(const fs::path& folder, std::uint64_t limit) {
  std::vector<File> entries = list_files(folder, is_entry);
  std::ranges::sort(entries, std::ranges::greater(), &File::used);
  std::uint64_t total = 0;
  for (const File& entry : entries) {
    total += entry.bytes;
    if (total > limit) remove_file(entry.path);
  }
}

}  // namespace

DiskCache::DiskCache(fs::path folder, std::uint64_t limit)
    : folder_(std::move(folder)), kernels_(folder_ / "kernels"), limit_(limit) {}

std::optional<std::string> DiskCache::find(std::string_view key) {
  const fs::path path = entry_path(key);
  std::error_code absent;
  if (!fs::is_regular_file(path, absent) || !is_trusted()) return std::nullopt;
  std::optional<std::string> bytes = read_entry(path, key);
  if (bytes) mark_used(path);
  return bytes;
}

void DiskCache::put(std::string_view key, std::string_view bytes) {
  const std::string entry = header(key, bytes).append(bytes);
  if (entry.size() > limit_) return;
  try {
    make_private_folder(folder_);
    if (!is_trusted()) return;
    make_private_folder(kernels_);
    sweep_abandoned(kernels_);  // First, since they may be what fills the disk.
    const fs::path path = entry_path(key);
    write_atomically(path, entry);
    mark_used(path);
    evict(kernels_, limit_);
  } catch (const std::runtime_error& error) {
    give_warning(error.what());
  }
}

void DiskCache::clear() {
  for (const File& entry : list_files(kernels_, is_entry)) remove_file(entry.path);
  sweep_abandoned(kernels_);
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage;
  for (const File& entry : list_files(kernels_, is_entry)) {
    ++usage.entries;
    usage.bytes += entry.bytes;
  }
  return usage;
}

fs::path DiskCache::entry_path(std::string_view key) const {
  return kernels_ / digest(key).append(kExtension);
}

/// Entries get executed, so whoever can write them can run code as this user.
bool DiskCache::is_trusted() {
  try {
    require_trusted(folder_);
    require_trusted(kernels_);
    return true;
  } catch (const Error& error) {
    give_warning(error.what());
    return false;
  }
}

void DiskCache::give_warning(std::string_view cause) {
  warn_once_(fmt::format("{}; new kernels are not cached on disk (ATTNC_CACHE_DIR moves the cache)", cause));
}

}  // namespace attnc
