#include <fmt/core.h>

#include "planted.h"

namespace gpusim::tests {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

/// Their blocks have 64 threads.
constexpr Planted kPlanted[] = {
    {"read_past_end", IllegalAddress, "4 bytes at offset 1024 of an allocation of 1024 bytes",
     "out[t] = in[192 + t + bad];"},
    {"write_before_start", IllegalAddress, "at offset -4 of an allocation of 256 bytes",
     "out[int(t) - bad] = 0;"},
    {"null_pointer", IllegalAddress, "in no allocation", "out[t] = *(const int*)((size_t)in * (1 - bad));"},
    {"shared_past_end", IllegalAddress, "at offset 2048 of shared memory", "s[448 + t + bad] = 0;"},
    {"local_past_end", IllegalAddress, "of local memory",
     "volatile int a[8]; for (int i = 0; i < 8; ++i) a[i] = i; out[t] = a[t % 8 + bad];"},
    {"copy_past_end", IllegalAddress, "of an allocation of 1024 bytes",
     "if (t == 0) copy(s, in + 256, 4 * bad); commit(); wait<0>();"},
    {"misaligned_global", MisalignedAddress, "misaligned access of 16 bytes",
     "const int4 x = *(const int4*)(in + bad); out[t] = x.x + x.y + x.z + x.w;"},
    {"misaligned_shared", MisalignedAddress, "misaligned access of 8 bytes",
     "*(long long*)(s + 2 * t + bad) = 1;"},
    {"misaligned_copy", MisalignedAddress, "misaligned access of 16 bytes",
     "copy(s + 4 * t + bad, in); commit(); wait<0>();"},
    {"misaligned_matrix", MisalignedAddress, "misaligned access of 16 bytes",
     "s[t] = t; __syncthreads(); out[t] = matrix(s + t % 8 * 4 + bad);"},
    {"unwritten_global", LaunchFailed, "read of unwritten global memory at offset 0",
     "if (blockIdx.x) return; if (!bad) out[t] = 1; __syncthreads(); s[t] = out[t];"},
    {"unwritten_shared", LaunchFailed, "read of unwritten shared memory at byte 256",
     "s[t] = t; __syncthreads(); out[t] = s[t + bad];"},
    {"unwritten_vector", LaunchFailed, "read of unwritten shared memory at byte 0",
     "v[4 * t + bad] = t; out[t] = last_of_four(s + 4 * t);"},
    {"left_by_another_block", LaunchFailed, "read of unwritten shared memory",
     "if (blockIdx.x == 0 || !bad) s[t] = t; __syncthreads(); out[t] = s[t];"},
    {"read_after_write", LaunchFailed, "this read and a write by thread 0 have no barrier",
     "v[t] = t; if (!bad) __syncthreads(); out[t] = v[t % 32];"},
    {"read_before_write", LaunchFailed, "this write and a read by thread 0 have no barrier",
     "v[t] = t; __syncthreads(); out[t] = v[t | 32]; if (!bad) __syncthreads(); v[t] = 0;"},
    {"write_after_write", LaunchFailed, "this write and a write by thread 0 have no barrier",
     "v[t % 32] = 1 + bad * t;"},
    {"race_within_warp", LaunchFailed, "this read and a write by thread 1 have no barrier",
     "v[t] = t; if (!bad) __syncwarp(); out[t] = v[t ^ 1];"},
    {"warp_barrier_between_warps", LaunchFailed, "have no barrier",
     "v[t] = t; __syncwarp(); out[t] = v[t % (bad ? 32 : 64)];"},
    {"overwritten_matrix", LaunchFailed, "this write and a read by warp 0",
     "v[t] = t; __syncthreads(); out[t] = matrix(s + (t & 32) + t % 8 * 4); if (!bad) __syncwarp(); v[t] = "
     "0;"},
    {"read_during_atomics", LaunchFailed, "this read and a write by warp 0",
     "if (t == 0) s[0] = 0; __syncthreads(); atomicAdd(s, t); if (!bad) __syncthreads(); out[t] = v[0];"},
    {"missing_wait", LaunchFailed, "asynchronous copy that has not been waited for",
     "copy(s + 4 * t, in + 4 * t); commit(); if (!bad) wait<0>(); __syncthreads(); out[t] = s[t];"},
    {"missing_commit", LaunchFailed, "asynchronous copy that has not been waited for",
     "copy(s + 4 * t, in + 4 * t); if (!bad) commit(); wait<0>(); out[t] = s[4 * t];"},
    {"wait_leaves_newest_group", LaunchFailed, "at byte 1024: this read meets an asynchronous copy",
     "copy(s + 4 * t, in); commit(); copy(s + 256 + 4 * t, in); commit(); wait<1>(); out[t] = s[256 * bad + "
     "4 * t];"},
    {"wait_after_barrier", LaunchFailed, "have no barrier",
     "copy(s + 4 * t, in); commit(); if (!bad) wait<0>(); __syncthreads(); wait<0>(); out[t] = s[t];"},
    {"copy_over_unread_stage", LaunchFailed, "this write and a read by",
     "s[t + 128] = t; __syncthreads(); out[t] = s[128 + t % 32]; if (!bad) __syncthreads();"
     "if (t >= 32) copy(s + 4 * t, in); commit(); wait<0>();"},
    {"warp_skips_barrier", LaunchFailed, "divergent barrier: this thread has exited",
     "if (t < 32 || !bad) __syncthreads(); out[t] = 0;"},
    {"lane_skips_barrier", LaunchFailed, "divergent barrier",
     "if (t != 5 || !bad) __syncthreads(); out[t] = 0;"},
    {"different_barriers", LaunchFailed, "divergent barrier: this thread waits at PTX line",
     "if (t < 32 || !bad) { __syncthreads(); out[t] = 0; } else { out[t] = __syncthreads_or(t); }"},
    {"shuffle_from_absent_lane", LaunchFailed, "shuffles from one that takes no part",
     "if (t % 32 < 16) out[t] = __shfl_xor_sync(0xffff, t, 8 << bad);"},
    {"lane_outside_its_mask", LaunchFailed, "not in its own member mask",
     "out[t] = __ballot_sync(~0u << bad, t & 1);"},
    {"matrix_in_half_a_warp", LaunchFailed, "divergent warp operation",
     "s[t] = t; __syncthreads(); if (t % 32 < 16 || !bad) out[t] = matrix(s + t % 8 * 4);"},
    {"trap", LaunchFailed, "trap", "if (bad) __trap();"},
};

const std::string& planted_ptx() { return ptx_of(kernels_of(kPlanted)); }

struct Check : SimulatorTest, testing::WithParamInterface<Planted> {};

TEST_P(Check, FiresOnlyOnTheFault) { expect_only_the_fault(planted_ptx(), 64, GetParam()); }

INSTANTIATE_TEST_SUITE_P(Planted, Check, testing::ValuesIn(kPlanted), testing::PrintToStringParamName());

constexpr char kWarpgroupPrelude[] = R"(
__device__ void proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
__device__ void fill() { for (int i = t; i < 512; i += blockDim.x) v[i] = 0; }
__device__ void ready() { fill(); proxy(); __syncthreads(); }
// The 32-byte swizzle, with 8 rows in every 256 bytes.
__device__ unsigned long long matrix_at(int word) { return 3ull << 62 | 16ull << 32 | address(s + word) / 16; }
// The registers have fixed names, so that the compiler makes no copies of them.
#define BEGIN asm volatile(".reg .f32 d<4>; .reg .f32 e<4>; .reg .b32 a<4>;");
#define DO(text) asm volatile(text ::: "memory")
#define MULTIPLY(d, word) asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {" d "0, " d "1, " d "2, " d "3}, " \
  "%0, %1, 1, 1, 1, 0, 0;" :: "l"(matrix_at(0)), "l"(matrix_at(word)) : "memory")
#define MULTIPLY_REGISTERS asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {d0, d1, d2, d3}, " \
  "{a0, a1, a2, a3}, %0, 1, 1, 1, 0;" :: "l"(matrix_at(0)) : "memory")
#define FENCE DO("wgmma.fence.sync.aligned;")
#define COMMIT DO("wgmma.commit_group.sync.aligned;")
#define WAIT(n) DO("wgmma.wait_group.sync.aligned " #n ";")
#define START FENCE; MULTIPLY("d", 0); COMMIT
#define DOT START; WAIT(0)
)";

/// Their blocks have 128 threads.
constexpr Planted kPlantedInWarpgroups[] = {
    {"accumulator_read_early", LaunchFailed, "touches an accumulator of a wgmma",
     R"(ready(); START; if (!bad) WAIT(0); DO("neg.f32 e0, d3;"); WAIT(0);)"},
    {"accumulator_written_early", LaunchFailed, "touches an accumulator of a wgmma",
     R"(ready(); START; if (!bad) WAIT(0); DO("mov.f32 d1, e0;"); WAIT(0);)"},
    {"copy_of_accumulator_read_early", LaunchFailed, "touches an accumulator of a wgmma",
     R"(ready(); START; DO("mov.f32 e0, d0;"); if (!bad) WAIT(0); DO("neg.f32 e1, e0;"); WAIT(0);)"},
    {"newest_group_read_early", LaunchFailed, "touches an accumulator of a wgmma",
     R"(ready(); START; MULTIPLY("e", 0); COMMIT; WAIT(1); DO("neg.f32 d0, d0;"); if (bad) DO("neg.f32 e0, e0;"); WAIT(0);)"},
    {"product_not_committed", LaunchFailed, "touches an accumulator of a wgmma",
     R"(ready(); FENCE; MULTIPLY("d", 0); if (!bad) COMMIT; WAIT(0); DO("neg.f32 d0, d0;");)"},
    {"a_written_early", LaunchFailed, "touches an A register of a wgmma",
     R"(ready(); FENCE; MULTIPLY_REGISTERS; COMMIT; if (!bad) WAIT(0); DO("mov.b32 a2, 0;"); WAIT(0);)"},
    {"no_first_fence", LaunchFailed, "no wgmma.fence",
     R"(ready(); if (!bad) FENCE; MULTIPLY("d", 0); MULTIPLY("d", 0); COMMIT; WAIT(0);)"},
    {"no_fence_after_accumulator", LaunchFailed, "no wgmma.fence",
     R"(ready(); DOT; DO("neg.f32 d0, d0;"); if (!bad) FENCE; MULTIPLY("d", 0); COMMIT; WAIT(0);)"},
    {"no_fence_after_a", LaunchFailed, "no wgmma.fence",
     R"(ready(); FENCE; DO("mov.b32 a0, 0;"); if (!bad) FENCE; MULTIPLY_REGISTERS; COMMIT; WAIT(0);)"},
    {"operand_overwritten", LaunchFailed, "this write meets a wgmma that has not been waited for",
     "ready(); START; if (!bad) WAIT(0); __syncthreads(); v[t] = 1; WAIT(0);"},
    {"product_awaited_after_barrier", LaunchFailed, "this write and a read by warp",
     "ready(); START; if (!bad) WAIT(0); __syncthreads(); WAIT(0); if (t == 127) v[0] = 1;"},
    {"operand_unwritten", LaunchFailed, "read of unwritten shared memory",
     "if (t != 70 || !bad) fill(); proxy(); __syncthreads(); DOT;"},
    {"operand_without_barrier", LaunchFailed, "have no barrier between them",
     "ready(); if (t == 0) v[0] = 1; proxy(); __syncwarp(); if (!bad) __syncthreads(); DOT;"},
    {"operand_still_copying", LaunchFailed, "asynchronous copy that has not been waited for",
     "copy(s + 4 * t, in); commit(); if (!bad) wait<0>(); proxy(); __syncthreads(); DOT;"},
    {"operand_past_end", IllegalAddress, "at offset 2048 of shared memory",
     R"(ready(); FENCE; MULTIPLY("d", 448 + 64 * bad); COMMIT; WAIT(0);)"},
    {"no_proxy_fence", LaunchFailed, "no proxy fence", "fill(); __syncthreads(); if (!bad) proxy(); DOT;"},
    {"one_writer_skips_proxy_fence", LaunchFailed, "no proxy fence lies between this wgmma and thread 40's",
     "fill(); if (t != 40 || !bad) proxy(); __syncthreads(); DOT;"},
    {"proxy_fence_before_copy_lands", LaunchFailed, "no proxy fence",
     "copy(s + 4 * t, in); commit(); proxy(); wait<0>(); if (!bad) proxy(); __syncthreads(); DOT;"},
    {"warp_skips_product", LaunchFailed, "divergent warpgroup: warps 0 and 3",
     "ready(); if (t < 96 || !bad) { DOT; }"},
    {"warps_differ_in_descriptor", LaunchFailed, "divergent warpgroup: warps 0 and 2",
     R"(ready(); FENCE; MULTIPLY("d", t / 64 * 64 * bad); COMMIT; WAIT(0);)"},
};

struct WarpgroupCheck : testing::TestWithParam<Planted> {
  ScopedContext context{Sm90};
};

TEST_P(WarpgroupCheck, FiresOnlyOnTheFault) {
  const std::string source = kernels_of(kPlantedInWarpgroups, kWarpgroupPrelude, "BEGIN");
  expect_only_the_fault(ptx_of(source, "sm_90a"), 128, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Planted, WarpgroupCheck, testing::ValuesIn(kPlantedInWarpgroups),
                         testing::PrintToStringParamName());

using Faults = SimulatorTest;

TEST_F(Faults, SayWhereTheyHappened) {
  const std::string& ptx = planted_ptx();
  const size_t load = ptx.find("ld.global", ptx.find(".entry read_past_end_kernel"));
  const auto line = 1 + std::count(ptx.begin(), ptx.begin() + load, '\n');
  EXPECT_THAT(
      complaints_of([] { run_planted("read_past_end", 1, planted_ptx()); }),
      HasSubstr(fmt::format(
          "in kernel read_past_end_kernel, block (0, 0, 0), thread (63, 0, 0), PTX line {}: ld.global",
          line)));
  const ScopedContext fresh;
  EXPECT_THAT(complaints_of([] { run_planted("left_by_another_block", 1, planted_ptx()); }),
              HasSubstr("block (1, 0, 0)"));
}

TEST_F(Faults, SpareTheUnwrittenEndOfAVectorWhichReadsAsNans) {
  Entry* entry = load(ptx_of(kernels_of({}, R"(
    extern "C" __global__ void k(int* fresh, int* out) {
      s[0] = fresh[0] = 1;
      out[0] = last_of_four(s);
      out[1] = last_of_four(fresh);
    })")),
                      "k");
  const Buffer out(std::vector<int>(2));
  check(launch(entry, shape(1, 1, 16), Buffer<int>(4), out));
  EXPECT_THAT(out.read(), testing::ElementsAre(-1, -1));
}

TEST_F(Faults, StickToTheirContext) {
  complaints_of([] { run_planted("null_pointer", 1, planted_ptx()); });
  Pointer pointer = 0;
  EXPECT_EQ(cuMemAlloc_v2(&pointer, 4), IllegalAddress);
  EXPECT_EQ(cuStreamSynchronize(nullptr), IllegalAddress);
  const ScopedContext fresh;
  EXPECT_EQ(run_planted("null_pointer", 0, planted_ptx()), Success);
}

TEST_F(Faults, IncludeFreedAndForeignMemory) {
  const auto read_from = [](Pointer in) {
    return complaints_of(
        [&] { launch(load(planted_ptx(), "read_past_end_kernel"), shape(1, 1), in, Buffer<int>(1), 0); });
  };
  const Buffer kept(std::vector<int>(256)), freed(std::vector<int>(256));
  check(cuMemFree_v2(freed.pointer));
  EXPECT_THAT(read_from(freed.pointer), HasSubstr("in no allocation"));
  const ScopedContext other(Sm90);
  EXPECT_THAT(read_from(kept.pointer), HasSubstr("belongs to another device"));
}

std::string refusal_of_module(const std::string& body) {
  const std::string ptx =
      ".version 8.0\n.target sm_80\n.address_size 64\n.entry k() {\n.reg .b32 %r<4>;\n" + body + "\n}";
  Module* module = nullptr;
  return complaints_of([&] { EXPECT_EQ(cuModuleLoadData(&module, ptx.c_str()), InvalidPtx); });
}

using UnmodelledPtx = SimulatorTest;

TEST_F(UnmodelledPtx, IsRefusedWithItsLine) {
  EXPECT_THAT(refusal_of_module("sad.s32 %r0, %r1, %r2, %r3;"), HasSubstr("line 6: sad.s32 is not modelled"));
  EXPECT_THAT(refusal_of_module("add.sat.s32 %r0, %r1, %r2;"), HasSubstr("the modifier .sat"));
  EXPECT_THAT(refusal_of_module("bar.sync 1, 64, 0;"), HasSubstr("too many operands"));
  EXPECT_THAT(refusal_of_module("mov.u32 %r0, %clock;"),
              AllOf(HasSubstr("%clock"), HasSubstr("not modelled")));
  EXPECT_THAT(refusal_of_module("add.s64 %r0, %r1, %r2;"), HasSubstr("%r0 is too narrow"));
  EXPECT_THAT(refusal_of_module("call vprintf;"), HasSubstr("vprintf has no body"));
  EXPECT_THAT(refusal_of_module(".texref t;"), HasSubstr("the directive .texref is not modelled"));
  EXPECT_THAT(refusal_of_module("{"), ContainsRegex("line [0-9]: the text ends too soon"));
}

}  // namespace
}  // namespace gpusim::tests
