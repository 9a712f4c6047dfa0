#include "planted.h"

#include <fmt/core.h>

namespace gpusim::tests {
namespace {

constexpr char kCheckedPrelude[] = R"(
extern __shared__ __align__(16) int s[];
#define t threadIdx.x
__device__ unsigned address(const void* p) { return __cvta_generic_to_shared(p); }
__device__ void copy(int* to, const int* from, int bytes = 16) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(address(to)), "l"(from), "r"(bytes) : "memory");
}
__device__ void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int N> __device__ void wait() { asm volatile("cp.async.wait_group %0;" :: "n"(N) : "memory"); }
__device__ int matrix(const int* row) {
  int x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(x) : "r"(address(row)) : "memory");
  return x;
}
__device__ int last_of_four(const int* p) {
  int x, y, z, w;
  asm volatile("ld.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"(p) : "memory");
  return w;
}
#define v ((volatile int*)s)
)";

}  // namespace

std::string kernels_of(std::span<const Planted> faults, const char* prelude, const char* opening) {
  std::string source = kCheckedPrelude + std::string(prelude);
  for (const Planted& each : faults) {
    source +=
        fmt::format("extern \"C\" __global__ void {}_kernel(const int* in, int* out, int bad) {{ {} {} }}\n",
                    each.name, opening, each.body);
  }
  return source;
}

Result run_planted(const std::string& name, int bad, const std::string& ptx, unsigned threads) {
  check(launch(load(ptx, name + "_kernel"), shape(2, threads, 2048), Buffer(std::vector<int>(256)),
               Buffer<int>(64), bad));
  return cuCtxSynchronize();
}

void expect_only_the_fault(const std::string& ptx, unsigned threads, const Planted& planted) {
  ASSERT_EQ(run_planted(planted.name, 0, ptx, threads), Success);
  EXPECT_THAT(complaints_of([&] { EXPECT_EQ(run_planted(planted.name, 1, ptx, threads), planted.result); }),
              testing::HasSubstr(planted.complaint));
}

}  // namespace gpusim::tests
