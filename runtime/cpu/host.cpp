#include "attnc/runtime/cpu/host.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>

namespace attnc {
namespace {

/// Most Arm systems list no model name.
std::optional<std::string> listed_model() {
  std::ifstream listing("/proc/cpuinfo");
  for (std::string line; std::getline(listing, line);) {
    const auto [field, value] = llvm::StringRef(line).split(':');
    if (field.trim() == "model name") return value.trim().str();
  }
  return std::nullopt;
}

HostCpu detect_cpu() {
  HostCpu cpu;
  cpu.triple = llvm::sys::getProcessTriple();
  cpu.llvm_name = llvm::sys::getHostCPUName();
  // LLVM calls a processor newer than itself "generic", a name that Clang refuses on x86.
  if (cpu.llvm_name == "generic" && cpu.triple.starts_with("x86_64")) cpu.llvm_name = "x86-64";
  cpu.model = listed_model().value_or(cpu.llvm_name);
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    cpu.features.emplace(feature.getKey(), feature.getValue());
  }
  cpu.hardware_threads = std::max(1, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)));
  return cpu;
}

}  // namespace

bool HostCpu::has(std::string_view feature) const {
  const auto found = features.find(feature);
  return found != features.end() && found->second;
}

const HostCpu& host_cpu() {
  static const auto* const cpu = new HostCpu(detect_cpu());  // Never destroyed: exit handlers may ask.
  return *cpu;
}

}  // namespace attnc
