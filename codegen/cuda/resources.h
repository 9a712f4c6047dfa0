#pragma once

#include <map>

#include "attnc/codegen/cuda/block.h"

/// What a prepared kernel needs of a multiprocessor, and what to do if that is too much.
namespace attnc::cuda {

/// Where each tile lies, and each ring's barriers.
struct SharedLayout {
  std::map<std::string, int64_t, std::less<>> offsets;
  int64_t bytes = 0;
};
SharedLayout lay_out_shared(const BlockKernel& kernel);

/// The registers of each thread in a kernel with roles. Both are 0 if all threads can have the most.
struct RegisterShares {
  int64_t consumers = 0;
  int64_t helpers = 0;
};
RegisterShares share_registers(const BlockKernel& kernel);

/// Whether a consumer could hold all its tiles at once, and not only those that one statement needs.
bool has_registers_for_all_tiles(const BlockKernel& kernel);

/// If `prepared` needs too much, makes the `attempt` that it came from ask for less. False if there is no
/// need or no way.
bool economise(BlockKernel& attempt, const BlockKernel& prepared);

/// Sets the limits on a kernel's registers. Refuses one that does not fit a block.
void claim_resources(BlockKernel& kernel);

/// The plan with the choices that its kernels are built with, which may be fewer buffers or plainer copies.
/// Each change leaves a note on its stage. Refuses tiles that outgrow a block.
Plan as_built(Plan plan, const Arch& arch);

/// Whether as_built() takes a plan.
bool fits(const Plan& plan, const Arch& arch);

}  // namespace attnc::cuda
