#include "attnc/runtime/cpu/host.h"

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
    const size_t value = line.find(": ");
    if (line.starts_with("model name") && value != std::string::npos)
      return line.substr(value + 2, line.find_last_not_of(' ') - value - 1);
  }
  return std::nullopt;
}

HostCpu detect_cpu() {
  HostCpu cpu = identify_cpu();
  cpu.model = listed_model().value_or(cpu.llvm_name);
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
