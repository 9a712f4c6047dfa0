#include "attnc/runtime/cache/private_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "attnc/dsl/error.h"

namespace attnc {

void make_private_folder(const std::filesystem::path& folder) {
  std::filesystem::path partial;
  for (const auto& name : folder) {
    partial /= name;
    if (mkdir(partial.c_str(), S_IRWXU) == 0 || errno == EEXIST) continue;
    const std::string cause = std::generic_category().message(errno);
    throw Error(fmt::format("cannot make the folder '{}': {}", partial.string(), cause));
  }
}

void require_trusted(const std::filesystem::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return;
  if (status.st_uid != geteuid()) throw Error(fmt::format("another user owns '{}'", folder.string()));
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw Error(fmt::format("other users can write to '{}' (chmod go-w mends that)", folder.string()));
  }
}

}  // namespace attnc
