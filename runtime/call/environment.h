#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "attnc/dsl/schedule.h"

namespace attnc {

/// The settings that come from environment variables. No other part of attnc reads one.
struct Environment {
  std::filesystem::path cache_folder;   ///< ATTNC_CACHE_DIR, or attnc's part of the XDG cache folder.
  std::uint64_t cache_limit = 0;        ///< ATTNC_CACHE_LIMIT, in bytes.
  bool perf_map = false;                ///< ATTNC_PERF_MAP: tell `perf` the names of generated functions.
  std::optional<std::string> compiler;  ///< ATTNC_CXX: the C++ compiler for a spec's file.
  std::string cuda_driver;              ///< ATTNC_CUDA_DRIVER, or libcuda.so.1.
  std::optional<std::string> nvrtc;     ///< ATTNC_NVRTC: the one library to try.
  std::vector<std::filesystem::path> cuda_homes;  ///< CUDA_HOME, CUDA_PATH and the toolkit's usual place.
  std::optional<std::filesystem::path> record;    ///< ATTNC_RECORD: a workload file to add shapes to.
  /// Python's environments: VIRTUAL_ENV, CONDA_PREFIX, the folders above those on PATH, and the user's own.
  std::vector<std::filesystem::path> python_prefixes;
  std::optional<Copies> copies;  ///< ATTNC_COPIES: the pin of each GPU kernel that has none of its own.
};

/// Reads the variables as they are now. An empty one counts as unset, and a malformed one is refused.
Environment read_environment();

}  // namespace attnc
