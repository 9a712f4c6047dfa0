#include "attnc/runtime/tuning_store.h"

#include <system_error>

#include "attnc/dsl/error.h"
#include "attnc/io/file.h"
#include "attnc/runtime/cache/file_lock.h"
#include "attnc/runtime/call/environment.h"
#include "attnc/runtime/call/forks.h"
#include "attnc/runtime/tune/tuning_json.h"

namespace attnc {
namespace {

namespace fs = std::filesystem;
using Records = std::map<TuningKey, TuningRecord>;

constexpr size_t kLargestFile = size_t{64} << 20;

/// Keeps other threads out, and forks too, since a child could never unlock the mutex.
class ThreadLock {
 public:
  explicit ThreadLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  ForkDelay delay_;
  std::scoped_lock<std::mutex> lock_;
};

bool is_present(const fs::path& path) {
  std::error_code unreachable;
  return fs::exists(path, unreachable);
}

/// Renames the file to the first free NAME.damaged-N, and returns that name.
fs::path move_aside(const fs::path& path) {
  for (int number = 1;; ++number) {
    fs::path aside = fmt::format("{}.damaged-{}", path.string(), number);
    if (is_present(aside)) continue;
    std::error_code error;
    fs::rename(path, aside, error);
    if (error) throw Error(fmt::format("cannot move the damaged '{}': {}", path.string(), error.message()));
    return aside;
  }
}

Records by_key(const std::vector<TuningRecord>& list) {
  Records records;
  for (const TuningRecord& record : list) records.insert_or_assign(record.key, record);
  return records;
}

/// Lists the records of both, where `newer` wins a key that they share.
std::vector<TuningRecord> merged(Records newer, const Records& older) {
  newer.insert(older.begin(), older.end());
  std::vector<TuningRecord> list;
  list.reserve(newer.size());
  for (auto& [key, record] : newer) list.push_back(std::move(record));
  return list;
}

}  // namespace

std::optional<TuningRecord> TuningStore::find(const TuningKey& key) {
  const ThreadLock lock(mutex_);
  refresh_or_warn();
  if (unsaved_.contains(key)) return unsaved_.at(key);
  if (saved_.contains(key)) return saved_.at(key);
  return std::nullopt;
}

std::vector<TuningRecord> TuningStore::records() {
  const ThreadLock lock(mutex_);
  refresh_or_warn();
  return merged(unsaved_, saved_);
}

std::vector<TuningRecord> TuningStore::records(const std::string& algorithm) {
  const ThreadLock lock(mutex_);
  refresh_or_warn();
  const auto part_of = [&](const Records& all) {
    return Records(all.lower_bound({algorithm}), all.lower_bound({algorithm + '\0'}));
  };
  return merged(part_of(unsaved_), part_of(saved_));
}

void TuningStore::put(const TuningRecord& record) {
  // One record that does not read back, such as a time of NaN, would spoil the file for all the others.
  try {
    parse_tuning_json(print_tuning_json({record}), record.spec);
  } catch (const DamagedTuningFile& fault) {
    refuse("cannot store this tuning result: {}", fault.what());
  }
  const ThreadLock lock(mutex_);
  unsaved_.insert_or_assign(record.key, record);
  try {
    save({});
  } catch (const Error& error) {
    warn_once_(fmt::format("{}; new tuning results last only as long as this process", error.what()));
  }
}

void TuningStore::export_to(const fs::path& path) {
  const ThreadLock lock(mutex_);
  refresh();
  write_atomically(path, print_tuning_json(merged(unsaved_, saved_)));
}

size_t TuningStore::import_from(const fs::path& path) { return add(read_tuning_file(path)); }

size_t TuningStore::add(const std::vector<TuningRecord>& records) {
  const Records imported = by_key(records);
  const ThreadLock lock(mutex_);
  save(imported);
  return imported.size();
}

void TuningStore::clear() {
  const ThreadLock lock(mutex_);
  if (is_present(path_)) {
    const FileLock file_lock(path_);
    read_holding_file_lock();
    write_atomically(path_, print_tuning_json({}));
  }
  unsaved_.clear();
}

/// Compares the text and not the file's time, which two quick writes can share.
void TuningStore::read() {
  std::optional<std::string> text;
  if (is_present(path_)) text = read_file(path_, kLargestFile);
  if (text == text_) return;
  saved_ = text ? by_key(parse_tuning_json(*text, path_.string())) : Records();
  text_ = std::move(text);
}

void TuningStore::read_holding_file_lock() {
  try {
    read();
  } catch (const DamagedTuningFile& fault) {
    warn(fmt::format("{}; it is kept as '{}'", fault.what(), move_aside(path_).string()));
    read();
  }
}

void TuningStore::refresh() {
  try {
    read();
  } catch (const DamagedTuningFile&) {
    // Another process may have put a sound file in its place by the time that the lock is ours.
    const FileLock file_lock(path_);
    read_holding_file_lock();
  }
}

void TuningStore::refresh_or_warn() {
  try {
    refresh();
  } catch (const Error& error) {
    warn_once_(fmt::format("{}; tuning results are neither read from it nor saved", error.what()));
  }
}

/// Writes `added` and the unsaved records over whatever the file holds by now.
void TuningStore::save(Records added) {
  const FileLock file_lock(path_);
  read_holding_file_lock();
  added.insert(unsaved_.begin(), unsaved_.end());
  write_atomically(path_, print_tuning_json(merged(std::move(added), saved_)));
  unsaved_.clear();
}

std::vector<TuningRecord> read_tuning_file(const fs::path& path) {
  return merged(by_key(parse_tuning_json(read_file(path, kLargestFile), path.string())), {});
}

TuningStore& default_tuning_store() {
  // Never destroyed: exit handlers and other threads may still call kernels that look here.
  static auto* const store = new TuningStore(read_environment().cache_folder / "tuning.json");
  return *store;
}

}  // namespace attnc
