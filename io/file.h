#pragma once

// Failures here name the path and the cause. One that the caller can put right by naming another path (no
// such file or folder, no permission) is a UserError. Any other, such as a full disk, is an Error.

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "attnc/io/reader.h"

#pragma GCC visibility push(default)

namespace attnc {

/// In lower case and with its dot, as in ".json". Empty if the name has none.
std::string suffix_of(const std::filesystem::path& path);

/// The whole content of a file or pipe. Refuses one of more than `limit` bytes.
std::string read_file(const std::filesystem::path& path, size_t limit);

/// A reader over the whole of a regular file, which stays open as long as any copy of the reader.
Reader open_file(const std::filesystem::path& path);

/// A file that appears whole or not at all. Until `commit`, an older file of that name is untouched.
///
/// A symbolic link is written through, and a file that is replaced passes on its permissions.
class AtomicFile {
 public:
  /// Opens a private file beside `path`, so a bad path is refused before any work is spent on the content.
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Discards the content unless it was committed.
  ~AtomicFile();

  void write(std::string_view bytes);
  /// Flushes the content to the disk, then gives it its name.
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

/// Writes `bytes` through an AtomicFile.
void write_atomically(const std::filesystem::path& path, std::string_view bytes);

}  // namespace attnc

#pragma GCC visibility pop
