#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "attnc/runtime/tuning_record.h"
#include "attnc/runtime/warning.h"

#pragma GCC visibility push(default)

namespace attnc {

/// Tuning results in a JSON file that threads and processes share, at most one for each key.
///
/// Results cost minutes, so no file is ever written over unread: a damaged one is moved aside with a warning,
/// and one from a newer attnc is left alone. `find`, `records` and `put` run in the middle of other work, so
/// they warn once about a file that they cannot use, and go on. The other methods throw.
class TuningStore {
 public:
  explicit TuningStore(std::filesystem::path path) : path_(std::move(path)) {}

  /// Sees what other processes have stored up to now.
  std::optional<TuningRecord> find(const TuningKey& key);
  /// All the records, in the order of their keys.
  std::vector<TuningRecord> records();
  /// Those for one algorithm's hash.
  std::vector<TuningRecord> records(const std::string& algorithm);
  /// Adds or replaces a record. If it cannot be saved, this object still remembers it.
  void put(const TuningRecord& record);

  void export_to(const std::filesystem::path& path);
  /// Adds all of a file's records, replacing those with the same keys, or none. Returns how many it has.
  size_t import_from(const std::filesystem::path& path);
  /// The same for records that read_tuning_file() gave.
  size_t add(const std::vector<TuningRecord>& records);
  /// Forgets every record.
  void clear();

  const std::filesystem::path& path() const { return path_; }

 private:
  using Records = std::map<TuningKey, TuningRecord>;

  void read();
  void read_holding_file_lock();
  void refresh();
  void refresh_or_warn();
  void save(Records added);

  std::filesystem::path path_;
  std::mutex mutex_;
  std::optional<std::string> text_;  ///< The file as last read, which saves parsing it again.
  Records saved_;                    ///< What `text_` holds.
  Records unsaved_;
  WarnOnce warn_once_;
};

/// The records of a file that TuningStore::export_to() wrote.
std::vector<TuningRecord> read_tuning_file(const std::filesystem::path& path);

/// The store in the cache folder, placed by the environment at the first call.
TuningStore& default_tuning_store();

}  // namespace attnc

#pragma GCC visibility pop
