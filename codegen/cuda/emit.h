#pragma once

#include "attnc/codegen/cuda/arch.h"
#include "attnc/codegen/emit/launch_plan.h"

namespace attnc::cuda {

/// The `__global__` functions of one program, and how the host starts them.
struct DeviceCode {
  std::string kernels;
  LaunchPlan plan;
};

/// Each kernel's name starts with `prefix`. Refuses tiles that outgrow a block.
DeviceCode emit_kernels(Program program, const Arch& arch, const std::string& prefix = "");

/// A whole source file, which includes nothing: `kernels` inside the namespace attnc_generated, after the
/// types and helpers that they use. They may be those of several programs with one signature.
std::string device_source(const std::string& kernels, const Algorithm& algorithm, const Arch& arch);

}  // namespace attnc::cuda
