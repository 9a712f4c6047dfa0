#pragma once

#include <functional>

#include "attnc/codegen/cuda/block.h"
#include "attnc/codegen/plan.h"

/// The order of the passes over the tile IR.
///
/// The whole way from a spec is bind(), fuse(), make_plan(), lower(), a target's prepare() for each kernel,
/// and that target's printer.
namespace attnc {

/// Sees a kernel after each pass. A GPU's passes show their own kind of kernel.
struct Observer {
  std::function<void(std::string_view pass, const TileKernel&, const Program&)> tiles;
  std::function<void(std::string_view pass, const cuda::BlockKernel&, const Program&)> blocks;
};

/// Turns scheduled stages into verified tile kernels, with the passes that all targets share.
Program lower(const Plan& plan, const Observer& observer = {});

namespace cpu {
/// Makes each statement a plain loop nest over vectors.
TileKernel prepare(TileKernel kernel, const Program& program, const Observer& observer = {});
}  // namespace cpu

namespace cuda {
/// Makes a kernel one that a block of threads can run as it stands. If its tiles outgrow shared memory, it
/// tries fewer buffers, then operands that are read in place, and then it refuses.
BlockKernel prepare(const TileKernel& kernel, const Program& program, const Arch& arch,
                    const Observer& observer = {});
}  // namespace cuda

/// Takes a plan through every pass: a GPU's if there is an `arch`, and otherwise the CPU's.
void run_passes(const Plan& plan, const cuda::Arch* arch, const Observer& observer);

/// The IR after the pass of that name. Refuses another name, and lists the target's.
std::string print_after(std::string_view pass, const Plan& plan, const cuda::Arch* arch);

}  // namespace attnc
