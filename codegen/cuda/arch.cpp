#include "attnc/codegen/cuda/arch.h"

#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"

namespace attnc::cuda {

Machine Arch::machine(const Algorithm& algorithm, int cores) const {
  Machine machine{.cores = cores,
                  .gpu = Gpu{shared_bytes, has_tensor_pipeline(), has_warpgroups(), has_warpgroups()}};
  const auto is_half = [](const InputDecl& input) {
    return is_float(input.dtype) && size_of(input.dtype) == 2;
  };
  const auto half = std::ranges::find_if(algorithm.inputs, is_half);
  if (has_tensor_pipeline() && algorithm.real_type() == DType::F32 && half != algorithm.inputs.end())
    machine.native_dot = half->dtype;
  const auto is_byte = [](const InputDecl& input) {
    return is_float(input.dtype) && size_of(input.dtype) == 1;
  };
  // Bytes are exact in the 16-bit type of their results.
  for (const FuncDecl* output : algorithm.outputs()) {
    if (!machine.native_dot && has_tensor_pipeline() && algorithm.real_type() == DType::F32 &&
        size_of(output->dtype) == 2 && std::ranges::any_of(algorithm.inputs, is_byte))
      machine.native_dot = output->dtype;
  }
  return machine;
}

const std::vector<Arch>& all_archs() {
  static const std::vector<Arch> archs = {
      {"sm_75", 75, 64 << 10, 40},    {"sm_80", 80, 163 << 10, 108},   {"sm_86", 86, 99 << 10, 84},
      {"sm_87", 87, 163 << 10, 16},   {"sm_89", 89, 99 << 10, 128},    {"sm_90", 90, 227 << 10, 132},
      {"sm_90a", 90, 227 << 10, 132}, {"sm_100", 100, 227 << 10, 148}, {"sm_103", 103, 227 << 10, 148},
      {"sm_110", 110, 227 << 10, 20}, {"sm_120", 120, 99 << 10, 170},  {"sm_121", 121, 99 << 10, 48}};
  return archs;
}

const Arch& find_arch(std::string_view name) {
  return entry_named("GPU architecture", name, all_archs(), &Arch::name);
}

Arch arch_of_device(int capability, int64_t shared_bytes, int multiprocessors) {
  const Arch& oldest = all_archs().front();
  if (capability < oldest.capability)
    refuse("this GPU is sm_{}, but attnc needs {} or later", capability, oldest.name);
  return {fmt::format("sm_{}{}", capability, capability == 90 ? "a" : ""), capability, shared_bytes,
          multiprocessors};
}

}  // namespace attnc::cuda
