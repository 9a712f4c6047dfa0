#include "attnc/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <random>
#include <system_error>
#include <utility>

#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"

namespace attnc {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(std::string_view verb, const fs::path& path, int code = errno) {
  const std::string message =
      fmt::format("cannot {} '{}': {}", verb, path.string(), std::generic_category().message(code));
  for (const int mistake : {ENOENT, ENOTDIR, EISDIR, EACCES, EPERM, EROFS, ELOOP, ENAMETOOLONG}) {
    if (code == mistake) throw UserError(message);
  }
  throw Error(message);
}

std::shared_ptr<FILE> open_for_reading(const fs::path& path) {
  FILE* file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) fail("read", path);
  return {file, std::fclose};
}

}  // namespace

std::string suffix_of(const fs::path& path) { return lower_case(path.extension().string()); }

std::string read_file(const fs::path& path, size_t limit) {
  const std::shared_ptr<FILE> file = open_for_reading(path);
  std::string content;
  char block[1 << 16];
  while (const size_t count = std::fread(block, 1, sizeof block, file.get())) {
    if (count > limit - content.size()) refuse("'{}' is past the limit of {} bytes", path.string(), limit);
    content.append(block, count);
  }
  if (std::ferror(file.get())) fail("read", path);
  return content;
}

Reader open_file(const fs::path& path) {
  const std::shared_ptr<FILE> file = open_for_reading(path);
  struct stat status{};
  if (fstat(fileno(file.get()), &status) != 0) fail("read", path);
  return Reader(status.st_size, [file, path](uint64_t offset, std::span<char> into) {
    const bool positioned = fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET) == 0;
    const size_t count = positioned ? std::fread(into.data(), 1, into.size(), file.get()) : 0;
    if (!positioned || std::ferror(file.get())) fail("read", path);
    return count;
  });
}

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)), target_(path_) {
  struct stat older{};
  const bool replaces = stat(path_.c_str(), &older) == 0;
  if (!replaces && (errno != ENOENT || path_.empty())) fail("write", path_);
  if (replaces) {
    // Renaming over a device or a pipe would destroy it.
    if (!S_ISREG(older.st_mode)) refuse("cannot write '{}': it is not a regular file", path_.string());
    if (fs::is_symlink(path_)) target_ = fs::canonical(path_);
  }
  std::random_device random;
  temporary_ = target_.parent_path() / fmt::format(".attnc-{:08x}{:08x}.tmp", random(), random());
  const mode_t mode = replaces ? older.st_mode & 0777 : 0666;
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail("write", path_);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail("write", path_);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void AtomicFile::commit() {
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0) fail("write", path_);
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail("write", path_);
  temporary_.clear();
}

void write_atomically(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace attnc
