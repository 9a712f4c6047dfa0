#pragma once

#include <variant>

#include "attnc/codegen/cpu/isa.h"
#include "attnc/codegen/cuda/arch.h"
#include "attnc/dsl/tensor.h"

#pragma GCC visibility push(default)

namespace attnc {

/// What code is generated for.
struct Target {
  std::variant<cpu::Isa, cuda::Arch> processor;
  /// The cores or multiprocessors that estimates assume. Code for a named processor is the same on every
  /// machine, so its count is nominal.
  int cores = 1;
  /// The hardware at hand, as tuning results are filed under it.
  std::string model;
  /// Where the kernels run.
  Device device;

  // One of these is null.
  const cpu::Isa* isa() const { return std::get_if<cpu::Isa>(&processor); }
  const cuda::Arch* arch() const { return std::get_if<cuda::Arch>(&processor); }

  /// As in "cpu:avx2" or "cuda:sm_80".
  std::string name() const;
  Machine machine(const Algorithm& algorithm) const;
};

/// All that Settings::target may be.
std::vector<std::string> known_targets();

/// What Settings::target names, for tensors that lie on `tensors`. A named processor need not be present.
Target resolve_target(std::string_view name, Device tensors = {});

/// Whether this processor has all that an instruction set needs.
bool runs_here(const cpu::Isa& isa);

/// Throws, with the reason, unless this machine can compile and run the target's code.
void require_runnable(const Target& target);

}  // namespace attnc

#pragma GCC visibility pop
