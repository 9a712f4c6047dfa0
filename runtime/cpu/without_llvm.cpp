// What takes the place of this folder's LLVM and OpenMP parts in a build with ATTNC_CPU off.

#include "attnc/dsl/error.h"
#include "attnc/runtime/cpu/executable.h"
#include "attnc/runtime/cpu/host.h"

namespace attnc {
namespace {

[[noreturn]] void refuse_cpu() {
  refuse("this attnc was built without LLVM, so it cannot run kernels on the CPU; use the target 'cuda'");
}

}  // namespace

HostCpu identify_cpu() {
  HostCpu cpu{.llvm_name = "generic"};
#if defined(__x86_64__)
  // Every processor with AVX2 has F16C, which Clang 14 cannot ask for.
  cpu.features = {
      {"avx2", __builtin_cpu_supports("avx2")},         {"f16c", __builtin_cpu_supports("avx2")},
      {"fma", __builtin_cpu_supports("fma")},           {"avx512f", __builtin_cpu_supports("avx512f")},
      {"avx512vl", __builtin_cpu_supports("avx512vl")}, {"avx512bw", __builtin_cpu_supports("avx512bw")},
      {"avx512dq", __builtin_cpu_supports("avx512dq")}, {"avx512bf16", __builtin_cpu_supports("avx512bf16")}};
#elif defined(__aarch64__)
  cpu.features = {{"neon", true}};
#endif
  return cpu;
}

int cpu::default_threads() { return host_cpu().hardware_threads; }

void cpu::require_compiler() { refuse_cpu(); }

std::unique_ptr<const Executable> cpu::make_executable(const std::string& /*source*/,
                                                       std::string_view /*entry*/, int64_t /*splits*/) {
  refuse_cpu();
}

}  // namespace attnc
