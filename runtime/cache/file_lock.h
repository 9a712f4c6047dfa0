#pragma once

#include <filesystem>

namespace attnc {

/// Keeps a file's other writers out until the end of the scope, or of the process if it is killed.
///
/// The lock is on a file of its own, because each write replaces the guarded one. Readers need none.
class FileLock {
 public:
  explicit FileLock(const std::filesystem::path& guarded);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  int descriptor_;
};

}  // namespace attnc
