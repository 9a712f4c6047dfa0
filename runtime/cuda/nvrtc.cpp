#include "attnc/runtime/cuda/nvrtc.h"

#include <memory>

#include <dlfcn.h>

#include "attnc/runtime/call/environment.h"
#include "attnc/runtime/cuda/nvrtc_search.h"

namespace attnc::cuda {
namespace {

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
    std::unique_ptr<Nvrtc> api(new Nvrtc{Library(nvrtc_candidates(read_environment()),
                                                 "cannot load NVRTC, CUDA's run-time compiler; install "
                                                 "NVIDIA's wheel of it, set CUDA_HOME, or name the "
                                                 "library in ATTNC_NVRTC")});
    preload_builtins(*api);
    return api.release();
  }();
  return *opened;
}

}  // namespace attnc::cuda
