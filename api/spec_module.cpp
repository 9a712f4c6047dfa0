#include "attnc/api/spec_module.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <sstream>

#include "attnc/api/process.h"
#include "attnc/api/spec_compiler.h"
#include "attnc/dsl/error.h"
#include "attnc/runtime/cache/digest.h"
#include "attnc/runtime/call/forks.h"

namespace attnc {
namespace {

/// A shared object, loaded from memory. It stays for good, since copies of its variant may be anywhere.
struct SpecModule {
  /// A name under which other processes can open it too.
  std::string file;
  void* handle;
};

SpecModule load_module(const std::string& object, const std::string& source) {
  const ForkDelay delay;
  static std::mutex mutex;
  static std::map<std::string, SpecModule> loaded;
  const std::lock_guard lock(mutex);
  const std::string key = digest(object);
  if (loaded.contains(key)) return loaded.at(key);

  const int descriptor = memfd_create("attnc-spec", MFD_CLOEXEC);
  if (descriptor < 0 || write(descriptor, object.data(), object.size()) != std::ssize(object))
    throw Error(fmt::format("cannot load '{}': {}", source, std::strerror(errno)));
  void* handle = dlopen(fmt::format("/proc/self/fd/{}", descriptor).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    close(descriptor);
    refuse("'{}' does not link: {}", source, dlerror());
  }
  return loaded[key] = {fmt::format("/proc/{}/fd/{}", getpid(), descriptor), handle};
}

/// The innermost line of `source` among the callers, as "FILE:LINE", or else just the file.
std::string place_of(const UserError& error, const SpecModule& module, const std::filesystem::path& source) {
  Dl_info own{};
  dladdr(dlsym(module.handle, "attnc_spec"), &own);
  std::vector<std::string> command = {"addr2line", "-e", module.file};
  for (void* caller : error.callers()) {
    Dl_info info{};
    // A return address is just past its call.
    if (dladdr(caller, &info) != 0 && info.dli_fbase == own.dli_fbase)
      command.push_back(
          fmt::format("{:x}", static_cast<char*>(caller) - static_cast<char*>(own.dli_fbase) - 1));
  }
  try {
    std::istringstream lines(run_program(command).output);
    const std::string name = "/" + source.filename().string() + ":";
    for (std::string line; std::getline(lines, line);) {
      const size_t at = line.rfind(name);
      if (at != std::string::npos && line.find("/include/attnc/") == std::string::npos)
        return fmt::format("{}:{}", source.string(), std::atoi(&line[at + name.size()]));
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): without binutils, the file's name must do
  }
  return source;
}

}  // namespace

Variant compile_variant(const std::filesystem::path& path) {
  const SpecModule module = load_module(compile_spec_file(path), path);
  const auto fill = reinterpret_cast<void (*)(Variant*)>(dlsym(module.handle, "attnc_spec"));
  if (fill == nullptr)
    refuse(
        "'{}' names no spec: write a 'void NAME(attnc::Spec& s)', and end the file with 'ATTNC_SPEC(NAME);'",
        path.string());
  Variant variant;
  fill(&variant);
  variant.name.erase(0, variant.name.rfind(':') + 1);
  variant.define = [define = variant.define, module, path](Spec& s) {
    try {
      define(s);
    } catch (const UserError& error) {
      refuse(error.kind(), "{}: {}", place_of(error, module, path), error.what());
    }
  };
  return variant;
}

}  // namespace attnc
