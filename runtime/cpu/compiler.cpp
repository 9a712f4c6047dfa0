#include "attnc/runtime/cpu/compiler.h"

#include <dlfcn.h>
#include <llvm/Config/llvm-config.h>

#include <filesystem>

#include "attnc/dsl/error.h"
#include "attnc/runtime/cpu/clang/plugin.h"

namespace attnc::cpu {
namespace {

/// These go straight to Clang's front end, where fast-math, errno, exceptions and both
/// auto-vectorisers are off unless asked for. Kernels need infinities and bring their own vectors.
std::vector<std::string> front_end_flags() {
  return {
      "-emit-obj",
      "-O2",
      "-fno-unroll-loops",  // Kernels mark the loops that gain by it, and the rest would double the compile
                            // time.
      "-std=c++17",
      "-fgnuc-version=4.2.1",
      "-DATTNC_JIT",
      "-nostdsysteminc",
      "-nobuiltininc",
      "-fno-rtti",
      "-ffp-contract=on",
      "-mprefer-vector-width=512",  // Otherwise, tuning for Intel halves each 512-bit vector.
      "-mrelocation-model",
      "pic",
      "-pic-level",
      "2",
      "-discard-value-names",
      "-disable-llvm-verifier",
      "-ferror-limit",
      "5",
#ifdef ATTNC_SANITIZE
      "-O0",  // Every access stays to be checked, and optimising the checks would take most of a test's time.
      "-mframe-pointer=all",
      "-fsanitize=address",
      // The front end knows no group called "undefined".
      "-fsanitize=alignment,array-bounds,bool,builtin,float-cast-overflow,integer-divide-by-zero",
      "-fsanitize=null,pointer-overflow,return,shift-base,shift-exponent,signed-integer-overflow,unreachable",
#endif
  };
}

std::vector<std::string> target_flags(const HostCpu& cpu) {
  std::vector<std::string> flags = {"-triple", cpu.triple, "-target-cpu", cpu.llvm_name};
  for (const auto& [feature, present] : cpu.features) {
    flags.insert(flags.end(), {"-target-feature", (present ? "+" : "-") + feature});
  }
  return flags;
}

/// The plug-in lies beside libattnc, or on the search path of a program that has this code linked in.
auto* open_clang() {
  const std::filesystem::path name = "libattnc_clang.so";
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&front_end_flags), &own);
  const std::filesystem::path beside = std::filesystem::path(own.dli_fname).replace_filename(name);
  void* const plugin =
      dlopen((std::filesystem::exists(beside) ? beside : name).c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* const entry = plugin != nullptr ? dlsym(plugin, "attnc_clang_compile") : nullptr;
  if (entry == nullptr) throw Error(fmt::format("cannot load the compiler for CPU kernels: {}", dlerror()));
  return reinterpret_cast<decltype(&attnc_clang_compile)>(entry);
}

}  // namespace

Recipe recipe_for(std::string source, const HostCpu& cpu) {
  return {.source = std::move(source),
          .compiler = "clang " LLVM_VERSION_STRING,
          .flags = front_end_flags(),
          .target = target_flags(cpu)};
}

std::string compile(const Recipe& recipe) {
  static auto* const clang_compile = open_clang();
  std::vector<std::string> flags = recipe.flags;
  flags.insert(flags.end(), recipe.target.begin(), recipe.target.end());
  std::string result;
  if (!clang_compile(recipe.source, flags, result))
    throw Error("a generated kernel does not compile:\n" + result);
  return result;
}

}  // namespace attnc::cpu
