#include "attnc/runtime/cuda/nvrtc.h"

#include <dlfcn.h>

#include "attnc/runtime/call/environment.h"

namespace attnc::cuda {
namespace {

std::vector<std::string> candidates(const Environment& environment) {
  if (environment.nvrtc) return {*environment.nvrtc};
  std::vector<std::filesystem::path> folders = {""};
  for (const std::filesystem::path& home : environment.cuda_homes)
    folders.insert(folders.end(), {home / "lib64", home / "lib"});
  std::vector<std::string> names;
  for (const std::filesystem::path& folder : folders) {
    for (const char* file : {"libnvrtc.so.13", "libnvrtc.so.12"}) names.push_back(folder / file);
  }
  return names;
}

/// NVRTC opens this library by its bare name, which fails off the loader's path unless it is loaded already.
/// If it is not beside NVRTC either, NVRTC says so when it compiles.
void preload_builtins(const Nvrtc& api) {
  const auto [major, minor] = api.version();
  const std::string file = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
  dlopen((api.library.path().parent_path() / file).c_str(), RTLD_NOW | RTLD_LOCAL);
}

}  // namespace

void check_nvrtc(int result, const char* function) {
  if (result != 0)
    throw Error(fmt::format("{} failed with {}", function, nvrtc().get_error_string.unchecked(result)));
}

std::pair<int, int> Nvrtc::version() const {
  std::pair<int, int> numbers;
  get_version.unchecked(&numbers.first, &numbers.second);
  return numbers;
}

const Nvrtc& nvrtc() {
  static const Nvrtc* const opened = [] {
    // NOLINTNEXTLINE(modernize-make-unique): it is an aggregate whose members refer to each other
    std::unique_ptr<Nvrtc> api(new Nvrtc{Library(
        candidates(read_environment()),
        "cannot load NVRTC, CUDA's run-time compiler; set CUDA_HOME, or name the library in ATTNC_NVRTC")});
    preload_builtins(*api);
    return api.release();
  }();
  return *opened;
}

}  // namespace attnc::cuda
