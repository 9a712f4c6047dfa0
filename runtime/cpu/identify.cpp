#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>

#include "attnc/runtime/cpu/host.h"

namespace attnc {

HostCpu identify_cpu() {
  HostCpu cpu;
  cpu.triple = llvm::sys::getProcessTriple();
  cpu.llvm_name = llvm::sys::getHostCPUName();
  // LLVM calls a processor newer than itself "generic", a name that Clang refuses on x86.
  if (cpu.llvm_name == "generic" && cpu.triple.starts_with("x86_64")) cpu.llvm_name = "x86-64";
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    cpu.features.emplace(feature.getKey(), feature.getValue());
  }
  return cpu;
}

}  // namespace attnc
