#include "attnc/runtime/cuda/library.h"

#include <dlfcn.h>
#include <link.h>

namespace attnc::cuda {

Library::Library(const std::vector<std::string>& names, std::string_view complaint) {
  std::string first_reason;
  for (const std::string& name : names) {
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ == nullptr) {
      if (first_reason.empty()) first_reason = dlerror();
      continue;
    }
    const link_map* map = nullptr;
    path_ = dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : name;
    std::error_code failure;
    if (auto real = std::filesystem::canonical(path_, failure); !failure) path_ = std::move(real);
    return;
  }
  throw Error(fmt::format("{} ({})", complaint, first_reason));
}

void* Library::find(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace attnc::cuda
