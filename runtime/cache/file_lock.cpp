#include "attnc/runtime/cache/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "attnc/dsl/error.h"
#include "attnc/runtime/cache/private_folder.h"

namespace attnc {

FileLock::FileLock(const std::filesystem::path& guarded) {
  make_private_folder(guarded.parent_path());
  const std::string path = guarded.string() + ".lock";
  descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor_ >= 0 && TEMP_FAILURE_RETRY(flock(descriptor_, LOCK_EX)) == 0) return;
  const std::string cause = std::generic_category().message(errno);
  if (descriptor_ >= 0) close(descriptor_);
  throw Error(fmt::format("cannot lock '{}': {}", path, cause));
}

FileLock::~FileLock() {
  flock(descriptor_, LOCK_UN);  // Closing is not enough if another thread has forked meanwhile.
  close(descriptor_);
}

}  // namespace attnc
