#pragma once

#include "attnc/codegen/cuda/arch.h"
#include "attnc/codegen/emit/dispatch.h"

namespace attnc::cuda {

/// A .cu file for nvcc: the device code of the kernel `name`, and on the host the functions that c_header()
/// declares. It needs only the CUDA runtime.
///
/// The cases share one signature, and those that differ only in their split counts share their code.
std::string emit_with_launcher(const std::string& name, const std::vector<Case>& cases, const Arch& arch);

/// The flag with which nvcc builds that file.
std::string nvcc_flag(const Arch& arch);

}  // namespace attnc::cuda
