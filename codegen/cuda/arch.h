#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "attnc/codegen/plan.h"

#pragma GCC visibility push(default)

namespace attnc::cuda {

/// A generation of GPUs, as far as it shapes the generated code.
struct Arch {
  /// As compilers spell it: "sm_80".
  std::string name;
  /// The compute capability, as 10 * major + minor.
  int capability;
  /// The most shared memory that one block may have.
  int64_t shared_bytes;
  /// Those of a typical card, for code that is generated without one.
  int multiprocessors;

  /// Whether it has mma.sync for both 16-bit types, and cp.async.
  bool has_tensor_pipeline() const { return capability >= 80; }
  /// Whether it has wgmma, which only code for sm_90a may use, and which no later GPU has.
  bool has_warpgroups() const { return name == "sm_90a"; }
  Machine machine(const Algorithm& algorithm, int cores) const;
};

/// From the oldest to the newest.
const std::vector<Arch>& all_archs();

/// Refuses an unknown name.
const Arch& find_arch(std::string_view name);

/// The best code for a device that reports these limits, listed or not. Refuses one older than sm_75.
Arch arch_of_device(int capability, int64_t shared_bytes, int multiprocessors);

}  // namespace attnc::cuda

#pragma GCC visibility pop
