#pragma once

#include <string>
#include <string_view>

#include "attnc/runtime/planner.h"

#pragma GCC visibility push(default)

/// What the compiler makes of a problem, for people to read. The texts may change in any release.
namespace attnc {

/// Planner::plan(), with the choices that its kernels are really built with. A GPU's may have fewer buffers.
Plan plan_as_built(const Planner& planner);

/// The tile programs as all targets get them, or else as they are after the pass of that name.
std::string print_tiles(const Planner& planner, std::string_view after = {});

struct CudaListing {
  std::string ptx;
  /// The assembler's report, with each kernel's registers and spills.
  std::string log;
};

/// What NVRTC makes of the source. Refuses a target that is not CUDA.
CudaListing list_cuda(const Planner& planner);

}  // namespace attnc

#pragma GCC visibility pop
