#include "attnc/runtime/call/environment.h"

#include <unistd.h>

#include <cctype>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <optional>
#include <sstream>
#include <string>

#include "attnc/dsl/error.h"

namespace attnc {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

fs::path cache_folder() {
  // An absolute path keeps its meaning when the host changes its working folder.
  if (const auto chosen = variable("ATTNC_CACHE_DIR")) return fs::absolute(*chosen);
  // The XDG standard has relative paths ignored.
  if (const fs::path xdg = variable("XDG_CACHE_HOME").value_or(""); xdg.is_absolute()) return xdg / "attnc";
  if (const auto home = variable("HOME")) return fs::path(*home) / ".cache" / "attnc";
  return fs::path("/tmp") / fmt::format("attnc-{}", geteuid());
}

/// Reads "4096", "64K", "512M" or "2G".
std::optional<std::uint64_t> parse_size(std::string_view text) {
  int shift = 0;
  const auto unit = std::string_view("KMG").find(static_cast<char>(std::toupper(text.back())));
  if (unit != std::string_view::npos) {
    shift = 10 * static_cast<int>(unit + 1);
    text.remove_suffix(1);
  }
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  if (count > std::numeric_limits<std::uint64_t>::max() >> shift) return std::nullopt;
  return count << shift;
}

std::uint64_t cache_limit() {
  const std::string text = variable("ATTNC_CACHE_LIMIT").value_or("512M");
  if (const auto bytes = parse_size(text)) return *bytes;
  refuse("ATTNC_CACHE_LIMIT is '{}', but it must be a size such as 4096, 64K, 512M or 2G", text);
}

std::vector<fs::path> cuda_homes() {
  std::vector<fs::path> homes;
  for (const char* name : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto home = variable(name)) homes.emplace_back(*home);
  }
  homes.emplace_back("/usr/local/cuda");
  return homes;
}

std::vector<fs::path> python_prefixes() {
  std::vector<fs::path> prefixes;
  for (const char* name : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto prefix = variable(name)) prefixes.emplace_back(*prefix);
  }
  std::istringstream folders(variable("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.starts_with('/')) prefixes.push_back(fs::path(folder) / "..");
  }
  if (const auto home = variable("HOME")) prefixes.push_back(fs::path(*home) / ".local");
  return prefixes;
}

std::optional<Copies> pinned_copies() {
  const std::optional<std::string> word = variable("ATTNC_COPIES");
  try {
    return word ? Schedule::from({{"copies", *word}}).copies : std::nullopt;
  } catch (const UserError&) {
    refuse("ATTNC_COPIES is '{}', but it must be 'bulk' or 'async'", word.value_or(""));
  }
}

}  // namespace

Environment read_environment() {
  return {.cache_folder = cache_folder(),
          .cache_limit = cache_limit(),
          .perf_map = variable("ATTNC_PERF_MAP").value_or("0") != "0",
          .compiler = variable("ATTNC_CXX"),
          .cuda_driver = variable("ATTNC_CUDA_DRIVER").value_or("libcuda.so.1"),
          .nvrtc = variable("ATTNC_NVRTC"),
          .cuda_homes = cuda_homes(),
          .record = variable("ATTNC_RECORD"),
          .python_prefixes = python_prefixes(),
          .copies = pinned_copies()};
}

}  // namespace attnc
