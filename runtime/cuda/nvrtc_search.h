#pragma once

#include <optional>
#include <string>
#include <vector>

#include "attnc/runtime/call/environment.h"

namespace attnc::cuda {

/// The major number of the newest CUDA whose code the driver loads, or nothing if there is no driver.
std::optional<int> driver_major_version();

/// Where NVRTC may be, the best first.
///
/// A driver refuses the code of a later major version, so such copies come last: they can still show the
/// code. Before that come a copy that the process has loaded, the loader's path, the toolkits, and NVIDIA's
/// wheels.
std::vector<std::string> nvrtc_candidates(const Environment& environment);

}  // namespace attnc::cuda
