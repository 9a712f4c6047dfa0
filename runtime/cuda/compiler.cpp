#include "attnc/runtime/cuda/compiler.h"

#include <algorithm>
#include <memory>

#include "attnc/runtime/cuda/nvrtc.h"
#include "attnc/runtime/cuda/nvrtc_search.h"

namespace attnc::cuda {
namespace {

/// The cubin comes last, since it alone may hold this byte.
constexpr char kSeparator = '\0';

std::string take_text(std::string_view& bytes) {
  const size_t end = bytes.find(kSeparator);
  if (end == std::string_view::npos) throw Error("a compiled CUDA kernel is cut short");
  std::string text(bytes.substr(0, end));
  bytes.remove_prefix(end + 1);
  return text;
}

/// A GPU that NVRTC does not know gets PTX for the newest that it does, which the driver compiles.
std::string code_name(const Arch& arch) {
  int count = 0;
  nvrtc().get_num_supported_archs(&count);
  std::vector<int> supported(count);
  nvrtc().get_supported_archs(supported.data());
  int nearest = 0;
  for (const int capability : supported) {
    if (capability <= arch.capability) nearest = std::max(nearest, capability);
  }
  return nearest == arch.capability ? arch.name : fmt::format("compute_{}", nearest);
}

std::string fetch(void* program, const NvrtcFunction<void*, size_t*>& get_size,
                  const NvrtcFunction<void*, char*>& get) {
  size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  if (size > 0) get(program, bytes.data());
  return bytes;
}

std::string until_null(const std::string& bytes) { return bytes.substr(0, bytes.find('\0')); }

}  // namespace

Binary::Binary(std::string_view bytes) {
  ptx = take_text(bytes);
  log = take_text(bytes);
  cubin = bytes;
}

void require_compiler() {
  const int major = nvrtc().version().first;
  if (const int most = driver_major_version().value_or(major); major > most) {
    throw Error(
        fmt::format("the driver is for CUDA {0}, so it cannot load the code of '{1}', which is NVRTC {2}; "
                    "update the driver, or "
                    "install NVRTC {0} ('pip install nvidia-cuda-nvrtc{3}')",
                    most, nvrtc().library.path().string(), major, most == 12 ? "-cu12" : ""));
  }
}

Arch as_compilable(Arch arch) {
  try {
    // CUDA 12.0 has the conversions of fp8 for sm_90 alone, and they are all that sm_89 adds to sm_86.
    if (arch.capability == 89 && nvrtc().version() < std::pair(12, 1)) arch.capability = 86;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): source can be generated without NVRTC
  }
  return arch;
}

Recipe recipe_for(std::string source, const Arch& arch) {
  const auto [major, minor] = nvrtc().version();
  // NVRTC does not say which patch release it is, but its file's size tells them apart.
  std::error_code unknown;
  const uintmax_t size = std::filesystem::file_size(nvrtc().library.path(), unknown);
  Recipe recipe{.source = std::move(source),
                .compiler = fmt::format("NVRTC {}.{} of {} bytes", major, minor, size),
                .flags = {"--std=c++17", "--device-as-default-execution-space", "--ptxas-options=-v"},
                .target = {"--gpu-architecture=" + code_name(arch)}};
  // NVRTC's own cache would start the driver, and keep a second copy without the log.
  if (major >= 13) recipe.flags.emplace_back("--no-cache");
  return recipe;
}

std::string compile(const Recipe& recipe) {
  const Nvrtc& api = nvrtc();
  void* program = nullptr;
  api.create_program(&program, recipe.source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const auto destroy = [&](void* handle) { api.destroy_program.unchecked(&handle); };
  const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);

  std::vector<const char*> options;
  for (const auto* words : {&recipe.flags, &recipe.target}) {
    for (const std::string& word : *words) options.push_back(word.c_str());
  }
  const int result = api.compile_program.unchecked(program, static_cast<int>(options.size()), options.data());
  const std::string log = until_null(fetch(program, api.get_program_log_size, api.get_program_log));
  if (result != 0) {
    throw Error(fmt::format("{} failed with {}\n{}", api.compile_program.name(),
                            api.get_error_string.unchecked(result), log));
  }
  return until_null(fetch(program, api.get_ptx_size, api.get_ptx)) + kSeparator + log + kSeparator +
         fetch(program, api.get_cubin_size, api.get_cubin);
}

}  // namespace attnc::cuda
