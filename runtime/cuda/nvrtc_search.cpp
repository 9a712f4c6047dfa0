#include "attnc/runtime/cuda/nvrtc_search.h"

#include <dlfcn.h>

#include "attnc/runtime/cuda/driver.h"

namespace attnc::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kNvrtcMajors[] = {13, 12};

/// The folders that hold Python's packages: the one that attnc is in, if it came as a wheel, and each
/// prefix's.
std::vector<fs::path> package_folders(const Environment& environment) {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&package_folders), &own);
  std::vector<fs::path> folders = {fs::path(own.dli_fname).parent_path() / "../.."};
  for (const fs::path& prefix : environment.python_prefixes) {
    std::error_code absent;
    for (const fs::directory_entry& entry : fs::directory_iterator(prefix / "lib", absent)) {
      if (!entry.path().filename().string().starts_with("python3")) continue;
      folders.insert(folders.end(), {entry.path() / "site-packages", entry.path() / "dist-packages"});
    }
  }
  return folders;
}

/// The empty one stands for the loader's path.
std::vector<fs::path> nvrtc_folders(const Environment& environment) {
  std::vector<fs::path> folders = {""};
  for (const fs::path& home : environment.cuda_homes)
    folders.insert(folders.end(), {home / "lib64", home / "lib"});
  for (const fs::path& packages : package_folders(environment))
    folders.insert(folders.end(), {packages / "nvidia/cu13/lib", packages / "nvidia/cuda_nvrtc/lib"});
  return folders;
}

bool is_loaded(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr && dlclose(handle) == 0;
}

}  // namespace

std::optional<int> driver_major_version() try {
  int version = 0;
  driver().get_version(&version);
  return version / 1000;
} catch (const Error&) {
  return std::nullopt;
}

std::vector<std::string> nvrtc_candidates(const Environment& environment) {
  if (environment.nvrtc) return {*environment.nvrtc};
  const int newest = driver_major_version().value_or(kNvrtcMajors[0]);
  std::vector<std::string> loaded;
  std::vector<std::string> usable;
  std::vector<std::string> too_new;
  for (const fs::path& folder : nvrtc_folders(environment)) {
    for (const int major : kNvrtcMajors) {
      const std::string name = folder / fmt::format("libnvrtc.so.{}", major);
      (major > newest ? too_new : folder.empty() && is_loaded(name) ? loaded : usable).push_back(name);
    }
  }
  loaded.insert(loaded.end(), usable.begin(), usable.end());
  loaded.insert(loaded.end(), too_new.begin(), too_new.end());
  return loaded;
}

}  // namespace attnc::cuda
