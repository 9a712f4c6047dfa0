#include "attnc/api/spec_compiler.h"

#include <dlfcn.h>
#include <unistd.h>

#include <optional>
#include <sstream>

#include "attnc/api/process.h"
#include "attnc/dsl/error.h"
#include "attnc/io/file.h"
#include "attnc/io/temporary_folder.h"
#include "attnc/runtime/cache/digest.h"
#include "attnc/runtime/call/environment.h"
#include "attnc/runtime/kernel_cache.h"

namespace attnc {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestFile = size_t{256} << 20;

fs::path own_library() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&own_library), &info);
  return fs::canonical(info.dli_fname);
}

/// The library is in PREFIX/lib, or in a folder of that.
fs::path own_headers() {
  const fs::path folder = own_library().parent_path();
  for (const fs::path& prefix : {folder.parent_path(), folder.parent_path().parent_path()}) {
    if (fs::exists(prefix / "include/attnc/dsl/spec.h")) return prefix / "include";
  }
  throw Error(
      fmt::format("a .cpp spec needs attnc's headers, which are not installed beside '{}'", folder.string()));
}

std::vector<std::string> compiler_command(const fs::path& source) {
  const std::string usual = access(ATTNC_COMPILER, X_OK) == 0 ? ATTNC_COMPILER : "c++";
  // A spec runs for microseconds. Unoptimised, its addresses lead back to its lines.
  return {read_environment().compiler.value_or(usual),
          "-std=c++20",
          "-O0",
          "-g1",
          "-shared",
          "-fPIC",
          "-DATTNC_LOADING_SPEC",
          "-I" + own_headers().string(),
          "-xc++",
          fs::absolute(source),
          "-xnone",
          own_library()};
}

/// The files in a rule that the compiler wrote for make.
std::vector<std::string> prerequisites(std::string_view rule) {
  std::vector<std::string> files(1);
  for (size_t n = rule.find(':') + 1; n < rule.size(); ++n) {
    const std::string_view pair = rule.substr(n, 2);
    if (pair == "\\ " || pair == "\\#" || pair == "$$") {
      files.back() += rule[++n];
    } else if (pair == "\\\n" || rule[n] == ' ' || rule[n] == '\n') {
      files.emplace_back();
    } else {
      files.back() += rule[n];
    }
  }
  std::erase(files, "");
  return files;
}

/// An entry is a line for each file that went into it, with the file's digest, then an empty line, then the
/// object.
std::string line_for(const std::string& file) {
  std::error_code missing;
  return fmt::format(
      "{} {}\n", fs::is_regular_file(file, missing) ? digest(read_file(file, kLargestFile)) : "none", file);
}

std::optional<std::string> object_if_fresh(const std::string& entry) {
  std::istringstream lines(entry);
  for (std::string line; std::getline(lines, line) && !line.empty();) {
    if (line_for(line.substr(line.find(' ') + 1)) != line + "\n") return std::nullopt;
  }
  return entry.substr(lines.tellg());
}

Finished run_compiler(const std::vector<std::string>& command) {
  try {
    return run_program(command);
  } catch (const Error& error) {
    throw Error(
        fmt::format("{}\n  a .cpp spec needs a C++20 compiler, which ATTNC_CXX can name", error.what()));
  }
}

}  // namespace

std::string compile_spec_file(const fs::path& path) {
  open_file(path);
  std::vector<std::string> command = compiler_command(path);
  const std::string key = cache_key({.source = digest(read_file(path, kLargestFile)),
                                     .compiler = "attnc " ATTNC_VERSION,
                                     .flags = command});
  DiskCache& cache = default_kernel_cache().disk();
  if (const std::optional<std::string> entry = cache.find(key)) {
    if (std::optional<std::string> object = object_if_fresh(*entry)) return std::move(*object);
  }

  const TemporaryFolder folder;
  command.insert(command.end(), {"-o", folder / "spec.so", "-MMD", "-MT", "spec", "-MF", folder / "spec.d"});
  const Finished compiled = run_compiler(command);
  if (!compiled.succeeded) refuse("'{}' does not compile:\n{}", path.string(), compiled.output);
  std::string entry;
  for (const std::string& file : prerequisites(read_file(folder / "spec.d", kLargestFile)))
    entry += line_for(file);
  std::string object = read_file(folder / "spec.so", kLargestFile);
  cache.put(key, entry + "\n" + object);
  return object;
}

}  // namespace attnc
