#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace attnc {

/// A processor, as tuning results and the compiler know it.
struct HostCpu {
  std::string model;      ///< The maker's name for it: "AMD EPYC 7B13".
  std::string triple;     ///< "x86_64-pc-linux-gnu".
  std::string llvm_name;  ///< "znver3".
  /// LLVM's names, with absent features too: a virtual machine may hide some that `llvm_name` implies.
  std::map<std::string, bool, std::less<>> features;
  int hardware_threads = 1;  ///< Of the whole machine, whatever this process may use.

  /// Whether it has a feature such as "avx2", "avx512f", "fma", "f16c" or "neon".
  bool has(std::string_view feature) const;
};

/// The processor that this process runs on.
const HostCpu& host_cpu();

/// The part of that which the compiler knows: the triple, its own name for the processor, and the features.
HostCpu identify_cpu();

}  // namespace attnc
