#include "attnc/io/temporary_folder.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "attnc/dsl/error.h"

namespace attnc {

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "attnc-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw Error(fmt::format("cannot make the folder '{}': {}", name, std::strerror(errno)));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace attnc
