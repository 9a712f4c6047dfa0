#include "attnc/runtime/target.h"

#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/dsl/spelling.h"
#include "attnc/runtime/cpu/executable.h"
#include "attnc/runtime/cpu/host.h"
#include "attnc/runtime/cuda/compiler.h"
#include "attnc/runtime/cuda/context.h"
#include "attnc/runtime/warning.h"

namespace attnc {
namespace {

constexpr int kNominalCores = 8;

Target cpu_target(const cpu::Isa& isa, int cores) {
  return {isa, cores,
          fmt::format("{}, {} threads, {}", host_cpu().model, host_cpu().hardware_threads, isa.name)};
}

Target present_cpu() {
  return cpu_target(*std::ranges::find_if(cpu::all_isas(), runs_here), host_cpu().hardware_threads);
}

Target gpu_target(const cuda::Arch& arch, const cuda::Properties& gpu) {
  return {arch, arch.multiprocessors,
          fmt::format("{}, {} multiprocessors, {}", gpu.name, gpu.multiprocessors, arch.name), gpu.device};
}

/// Tensors on the host are copied to the first GPU.
Device gpu_for(Device tensors) { return tensors.is_host() ? Device::cuda(0) : tensors; }

Target present_gpu(Device tensors) {
  const cuda::Properties& gpu = cuda::properties(gpu_for(tensors));
  return gpu_target(
      cuda::as_compilable(cuda::arch_of_device(gpu.capability, gpu.shared_bytes, gpu.multiprocessors)), gpu);
}

/// A GPU that is present lends its tuning results, but printing the code needs none.
Target named_gpu(const cuda::Arch& arch, Device tensors) {
  try {
    return gpu_target(arch, cuda::properties(gpu_for(tensors)));
  } catch (const Error&) {
    return {arch, arch.multiprocessors, "no GPU, " + arch.name, gpu_for(tensors)};
  }
}

Target gpu_or_cpu() {
  try {
    Target target = present_gpu({});
    require_runnable(target);
    return target;
  } catch (const Error& error) {
    static WarnOnce warn_once;
    warn_once(fmt::format("the target 'auto' falls back to the CPU: {}", error.what()));
    return present_cpu();
  }
}

}  // namespace

std::string Target::name() const { return isa() != nullptr ? "cpu:" + isa()->name : "cuda:" + arch()->name; }

Machine Target::machine(const Algorithm& algorithm) const {
  return isa() != nullptr ? isa()->machine(algorithm.real_type(), cores) : arch()->machine(algorithm, cores);
}

std::vector<std::string> known_targets() {
  std::vector<std::string> known = {"cpu", "cuda", "auto"};
  for (const cpu::Isa& isa : cpu::all_isas()) known.push_back("cpu:" + isa.name);
  for (const cuda::Arch& arch : cuda::all_archs()) known.push_back("cuda:" + arch.name);
  return known;
}

Target resolve_target(std::string_view name, Device tensors) {
  if (const std::string lower = lower_case(name); lower != name) return resolve_target(lower, tensors);
  if (name == "auto") return tensors.is_host() ? gpu_or_cpu() : present_gpu(tensors);
  if (name == "cuda") return present_gpu(tensors);
  if (name.starts_with("cuda:"))
    return named_gpu(cuda::as_compilable(cuda::find_arch(name.substr(5))), tensors);
  if (name != "cpu" && !name.starts_with("cpu:")) refuse_unknown("target", name, known_targets());
  if (!tensors.is_host())
    refuse("the tensors are on {}, but the target is '{}'; use 'cuda' or 'auto'", to_string(tensors), name);
  return name == "cpu" ? present_cpu() : cpu_target(cpu::find_isa(name.substr(4)), kNominalCores);
}

bool runs_here(const cpu::Isa& isa) {
  return std::ranges::all_of(isa.features,
                             [](const std::string& feature) { return host_cpu().has(feature); });
}

void require_runnable(const Target& target) {
  if (const cpu::Isa* isa = target.isa()) {
    if (!runs_here(*isa)) refuse("this processor cannot run the target '{}'", target.name());
    cpu::require_compiler();
    return;
  }
  const cuda::Properties& gpu = cuda::properties(target.device);
  const cuda::Arch& arch = *target.arch();
  if (gpu.capability < arch.capability || (gpu.capability > arch.capability && arch.has_warpgroups())) {
    refuse("{} ({}) is sm_{}, so it cannot run the target '{}'", to_string(gpu.device), gpu.name,
           gpu.capability, target.name());
  }
  cuda::require_compiler();
}

}  // namespace attnc
