// What Hopper's pipelines are made of: mbarriers, named barriers, bulk copies and signals between blocks.

#include <numeric>
#include <set>

#include "planted.h"

namespace gpusim::tests {
namespace {

using testing::HasSubstr;

constexpr char kPipelinePrelude[] = R"(
#define ASM(...) asm volatile(__VA_ARGS__ : "memory")
#define BARRIER(n) "r"(address(s + 500 + 2 * (n)))
#define g ((int*)in)
struct __align__(64) Map { char bytes[128]; };
__device__ void initialize(int n, int count) { ASM("mbarrier.init.shared.b64 [%0], %1;" :: BARRIER(n), "r"(count)); }
__device__ void barriers(int first, int second = 1) {
  if (t == 0) { initialize(0, first); initialize(1, second); ASM("fence.mbarrier_init.release.cluster;" ::); }
  __syncthreads();
}
__device__ void arrive(int n) { ASM("mbarrier.arrive.shared.b64 _, [%0];" :: BARRIER(n)); }
__device__ void announce(int n, int bytes) { ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: BARRIER(n), "r"(bytes)); }
__device__ void await(int n, int parity) {
  for (int ended = 0; !ended;)
    ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }" : "=r"(ended) : BARRIER(n), "r"(parity));
}
__device__ bool elected() {
  int is;
  ASM("{ .reg .pred p; elect.sync _|p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(is) :);
  return is;
}
__device__ void fetch(const int* in, int* to, int bytes, int n) {
  ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :: "r"(address(to)), "l"(in), "r"(bytes), BARRIER(n));
}
__device__ void proxy() { ASM("fence.proxy.async;" ::); }
__device__ void shared_proxy() { ASM("fence.proxy.async.shared::cta;" ::); }
__device__ void global_proxy() { ASM("fence.proxy.async.global;" ::); }
__device__ void send(int* to) {
  ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16; cp.async.bulk.commit_group;" :: "l"(to), "r"(address(s)));
}
__device__ void await_reads() { ASM("cp.async.bulk.wait_group.read 0;" ::); }
__device__ void await_writes() { ASM("cp.async.bulk.wait_group 0;" ::); }
__device__ void meet(int id, int threads) { ASM("bar.sync %0, %1;" :: "r"(id), "r"(threads)); }
__device__ void pass(int id, int threads) { ASM("bar.arrive %0, %1;" :: "r"(id), "r"(threads)); }
__device__ void raise(int* flag) { ASM("red.release.gpu.global.add.s32 [%0], 1;" :: "l"(flag)); }
__device__ void watch(int* flag) {
  for (int seen = 0; !seen; __nanosleep(8)) ASM("ld.acquire.gpu.global.b32 %0, [%1];" : "=r"(seen) : "l"(flag));
}
// Warp 0 fills a buffer twice, and `readers` of the next two warps say when they have read it.
__device__ void ring(const int* in, int* out, int readers) {
  barriers(1, readers);
  if (t < 32) {
    if (elected()) for (int step = 0; step < 2; ++step) { await(1, 1 - step); announce(0, 256); fetch(in, s, 256, 0); }
  } else if (t < 96) {
    await(0, 0); out[t - 32] = v[t % 32]; __syncwarp();
    if (t % 32 == 0 && t / 32 <= readers) arrive(1);
    if (t < 64) await(0, 1);
  }
}
)";

/// Their blocks have 256 threads.
constexpr Planted kPlantedInPipelines[] = {
    {"arrival_missing", LaunchFailed,
     "phase 0 of the mbarrier at byte 2000 lacks 1 of 256 arrivals and 0 bytes",
     "barriers(256); if (t != 77 || !bad) arrive(0); await(0, 0);"},
    {"bytes_missing", LaunchFailed, "lacks 0 of 1 arrivals and 16 bytes",
     "barriers(1); if (t == 0) { announce(0, 256 + 16 * bad); fetch(in, s, 256, 0); } await(0, 0);"},
    {"bytes_unannounced", LaunchFailed, "this read meets a copy whose phase",
     "barriers(1); if (t == 0) { announce(0, 512 >> bad); fetch(in, s, 256, 0); fetch(in, s + 64, 256, 0); }"
     "__syncthreads(); await(0, 0); if (t < 64) out[t] = v[64 + t];"},
    {"read_before_wait", LaunchFailed, "this read meets a copy whose phase",
     "barriers(1); if (t == 0) { announce(0, 256); fetch(in, s, 256, 0); } __syncthreads();"
     "if (t / 32 != 1 || !bad) await(0, 0); if (t < 64) out[t] = v[t];"},
    {"wrong_parity", LaunchFailed, "this read meets a copy whose phase",
     "barriers(1); if (t == 0) { announce(0, 256); fetch(in, s, 256, 0); } __syncthreads();"
     "await(bad, bad); if (t < 64) out[t] = v[t];"},
    {"buffer_reused_early", LaunchFailed, "race on shared memory at byte 0", "ring(in, out, 2 - bad);"},
    {"write_after_arrival", LaunchFailed, "race on shared memory at byte 0",
     "barriers(1); if (t == 0) { v[0] = 1; arrive(0); if (bad) v[0] = 2; } if (t == 32) { await(0, 0); "
     "out[0] = v[0]; }"},
    {"exit_during_load", LaunchFailed, "the block exits with a copy that nobody has waited for",
     "barriers(1); if (t == 0) { announce(0, 16); fetch(in, s, 16, 0); if (!bad) await(0, 0); }"},
    {"mbarrier_uninitialised", LaunchFailed, "no mbarrier has been initialised at byte 2016",
     "barriers(1); if (t == 0) arrive(2 * bad);"},
    {"mbarrier_overwritten", LaunchFailed, "no mbarrier has been initialised at byte 2000",
     "barriers(1); if (t == 0) { v[499 + 2 * bad] = 0; arrive(0); }"},
    {"too_many_arrivals", LaunchFailed, "too many arrivals",
     "barriers(1); if (t == 0) { announce(0, 16); if (bad) arrive(0); fetch(in, s, 16, 0); await(0, 0); }"},
    {"bulk_size", LaunchFailed, "a multiple of 16 bytes",
     "barriers(1); if (t == 0) { announce(0, 16); fetch(in, s, 16 - 4 * bad, 0); await(0, 0); }"},
    {"copy_not_handed_over", LaunchFailed, "asynchronous copy that has not been waited for",
     R"(barriers(32); if (t < 32) { if (!bad) copy(s + 4 * t, in);
        ASM("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: BARRIER(0)); if (bad) copy(s + 4 * t, in); }
        __syncthreads(); await(0, 0); if (t < 64) out[t] = v[t];)"},
    {"copy_arrival_is_not_counted", LaunchFailed, "lacks 32 of 32 arrivals",
     R"(barriers(32); if (t < 32) { copy(s + 4 * t, in); ASM("cp.async.mbarrier.arrive.shared.b64 [%0];" :: BARRIER(0));
        if (!bad) arrive(0); } await(0, 0); if (t < 64) out[t] = v[t];)"},
    {"store_without_proxy_fence", LaunchFailed, "no proxy fence lies between this bulk copy and thread 0's",
     "v[t] = t; if (!bad) proxy(); __syncthreads(); if (t == 0) { send(out); await_reads(); }"},
    {"source_overwritten", LaunchFailed, "this write meets a bulk store that has not been waited for",
     "v[t] = t; proxy(); __syncthreads(); if (t == 0) { send(out); if (!bad) await_reads(); v[0] = 1; "
     "await_reads(); }"},
    {"exit_during_store", LaunchFailed, "the block exits while a bulk store",
     "v[t] = t; proxy(); __syncthreads(); if (t == 0) { send(out); if (!bad) await_reads(); }"},
    {"signal_before_store_lands", LaunchFailed, "this read meets a bulk store by thread 0 of block 1",
     "v[t] = t; proxy(); __syncthreads(); if (t) return;"
     "if (blockIdx.x) { send(out); if (bad) await_reads(); else await_writes(); raise(g); } else { watch(g); "
     "v[0] = out[0]; }"},
    {"load_of_own_write", LaunchFailed,
     "no proxy fence for global memory lies between this bulk copy and a write",
     "barriers(1); int* mine = g + 4 * blockIdx.x; if (t == 32) mine[1] = 1; __syncthreads(); if (t) return;"
     "if (bad) shared_proxy(); else global_proxy(); announce(0, 16); fetch(mine, s, 16, 0); await(0, 0);"},
    {"store_over_another_blocks_write", LaunchFailed, "this bulk copy and a write by thread 0 of block 1",
     "v[t] = t; proxy(); __syncthreads(); if (t) return;"
     "if (blockIdx.x) { if (bad) global_proxy(); out[0] = 1; if (!bad) global_proxy(); raise(g); }"
     "else { watch(g); send(out); await_writes(); }"},
    {"store_over_what_was_read", LaunchFailed, "this bulk copy and a read by thread 32",
     "v[t] = t; volatile int* mine = out + 4 * blockIdx.x; if (t == 32) *mine = 1; proxy(); __syncthreads();"
     "if (t == 32) v[300] = *mine; __syncthreads();"
     "if (t == 0) { if (!bad) global_proxy(); send((int*)mine); await_writes(); }"},
    {"flag_never_raised", LaunchFailed, "block (0, 0, 0), warp 0, PTX line",
     "if (t == 0) { if (blockIdx.x == 0) watch(g); else raise(g + bad); }"},
    {"blocks_write_one_place", LaunchFailed, "race on global memory at offset 0",
     "if (t == 0) out[blockIdx.x * !bad] = blockIdx.x;"},
    {"warps_race_in_global_memory", LaunchFailed, "are not ordered",
     "int* mine = g + blockIdx.x; if (t == 0) *mine = 1; if (!bad) __syncthreads(); if (t == 32) v[0] = "
     "*mine;"},
    {"release_without_block_barrier", LaunchFailed, "are not ordered",
     "if (blockIdx.x) { if (t == 32) g[8] = 1; if (!bad) __syncthreads(); if (t == 0) raise(g); }"
     "else if (t == 0) { watch(g); v[0] = g[8]; }"},
    {"last_block_without_fence", LaunchFailed, "are not ordered",
     "if (t) return; g[8 + blockIdx.x] = 1; if (!bad) __threadfence();"
     "if (atomicAdd(g, 1) == 1) { __threadfence(); v[0] = g[9 - blockIdx.x]; }"},
    {"named_barrier_short", LaunchFailed, "deadlock", "if (t < 64) meet(3, 64 + 32 * bad);"},
    {"named_barrier_counts_differ", LaunchFailed, "threads at this barrier",
     "if (t < 64) meet(3, 64 + (t & 32) * bad);"},
    {"arrival_orders_one_way", LaunchFailed, "race on shared memory",
     "v[0] = 0; __syncthreads(); if (t < 32) { if (bad) out[0] = v[0]; meet(1, 64); } else if (t < 64) { "
     "v[0] = 1; pass(1, 64); }"
     "if (t < 32) out[1] = v[0];"},
    {"registers_never_freed", LaunchFailed, "setmaxnreg.inc",
     R"(if (t >= 128) ASM("setmaxnreg.inc.sync.aligned.u32 104;" ::); else if (!bad) ASM("setmaxnreg.dec.sync.aligned.u32 24;" ::);)"},
};

class ScopedSeed {
 public:
  explicit ScopedSeed(int seed) { setenv("GPUSIM_SEED", std::to_string(seed).c_str(), 1); }
  ScopedSeed(const ScopedSeed&) = delete;
  ~ScopedSeed() { unsetenv("GPUSIM_SEED"); }
};

using PipelineCheck = testing::TestWithParam<Planted>;

TEST_P(PipelineCheck, FiresOnlyOnTheFaultInAnyInterleaving) {
  const std::string source = kernels_of(kPlantedInPipelines, kPipelinePrelude);
  for (int seed = 0; seed < 3; ++seed) {
    SCOPED_TRACE(seed);
    const ScopedContext context(Sm90);
    const ScopedSeed seeded(seed);
    expect_only_the_fault(ptx_of(source, "sm_90a"), 256, GetParam());
  }
}

INSTANTIATE_TEST_SUITE_P(Planted, PipelineCheck, testing::ValuesIn(kPlantedInPipelines),
                         testing::PrintToStringParamName());

constexpr char kPipelineKernels[] = R"(
extern "C" __global__ void tickets(int* counter, int* out) { if (t % 32 == 0) out[atomicAdd(counter, 1)] = 2 * blockIdx.x + t / 32; }
extern "C" __global__ void move_box(const __grid_constant__ Map from, const __grid_constant__ Map to, int* out, int left, int at) {
  barriers(1);
  if (t == 0) {
    ASM("prefetch.tensormap [%0];" :: "l"(&from));
    announce(0, 512);
    ASM("cp.async.bulk.tensor.5d.shared::cluster.global.tile.mbarrier::complete_tx::bytes [%0], [%1, {%2, -1, 0, 1, 1}], [%3];"
        :: "r"(address(s + at)), "l"(&from), "r"(left), BARRIER(0));
  }
  await(0, 0);
  out[t] = s[t];
  if (t == 0) {
    ASM("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {4}], [%1]; cp.async.bulk.commit_group;" :: "l"(&to), "r"(address(s)));
    await_reads();
  }
}
extern "C" __global__ void store_transposed(unsigned* out) {
  ASM("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};" :: "r"(address(s + t % 8 * 4)), "r"(2 * t | (2 * t + 1) << 16));
  __syncwarp();
  out[t] = s[t];
})";

struct Pipelines : testing::Test {
  ScopedContext context{Sm90};

  static Entry* kernel(const char* name) {
    return load(ptx_of(kernels_of({}, kPipelinePrelude) + kPipelineKernels, "sm_90a"), name);
  }

  /// Of the numbers from 1 on, as [2, 2, 2, 3, 8], of which the map shows 6 in each row.
  static MapArguments numbers() {
    std::vector<int> values(192);
    std::iota(values.begin(), values.end(), 1);
    return {MapI32, Buffer(values).pointer, {6, 3, 2, 2, 2}, {32, 96, 192, 384}, {8, 4, 2, 2, 1}};
  }

  static std::string complaint_of_box(const EncodedMap& from, int left, int at) {
    const Buffer<int> out(128);
    const EncodedMap to = MapArguments{MapI32, out.pointer, {128}, {}, {4}}.encode();
    return complaints_of([&] { launch(kernel("move_box"), shape(1, 128, 2048), from, to, out, left, at); });
  }
};

TEST_F(Pipelines, TheSeedDecidesTheOrderAndRepeatsIt) {
  const auto order = [](int seed) {
    const ScopedSeed seeded(seed);
    const Buffer<int> out(8);
    check(launch(kernel("tickets"), shape(4, 64), Buffer(std::vector{0}), out));
    return out.read();
  };
  EXPECT_THAT(order(0), testing::ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
  EXPECT_EQ(order(1), order(1));
  EXPECT_EQ((std::set{order(0), order(1), order(2)}).size(), 3U);
}

TEST_F(Pipelines, ABoxLoadsZerosBeyondItsTensorAndStoresNothingThere) {
  const Buffer<int> box(128);
  const Buffer stored(std::vector<int>(20, -1));
  const EncodedMap to = MapArguments{MapI32, stored.pointer, {15}, {}, {32}}.encode();
  check(launch(kernel("move_box"), shape(1, 128, 2048), numbers().encode(), to, box, 0, 0));
  std::vector<int> expected(128);
  for (int at = 0; at < 64; ++at) {
    if (at % 8 < 6 && at / 8 % 4 > 0) expected[at] = 1 + 96 + 48 + at / 32 * 24 + at % 32 - 8;
  }
  EXPECT_EQ(box.read(), expected);
  std::vector<int> kept(20, -1);
  std::copy_n(expected.begin(), 11, kept.begin() + 4);
  EXPECT_EQ(stored.read(), kept);
}

TEST_F(Pipelines, ABoxNeedsAMapAndAlignment) {
  EXPECT_THAT(complaint_of_box({}, 0, 0), HasSubstr("not an encoded tensor map"));
  const ScopedContext second(Sm90);
  EXPECT_THAT(complaint_of_box(numbers().encode(), 1, 0), HasSubstr("a multiple of 16 bytes within its row"));
  const ScopedContext third(Sm90);
  EXPECT_THAT(complaint_of_box(numbers().encode(), 0, 16), HasSubstr("not a multiple of 128"));
}

TEST_F(Pipelines, EncodingChecksItsArguments) {
  const auto refusal = [](const std::function<void(MapArguments&)>& change, int offset = 0) {
    MapArguments arguments = numbers();
    change(arguments);
    std::array<EncodedMap, 2> room;
    return complaints_of([&] { EXPECT_EQ(arguments.encode(&room[0].bytes[offset]), InvalidValue); });
  };
  EXPECT_THAT(refusal([](MapArguments&) {}, 16), HasSubstr("not a multiple of 64"));
  EXPECT_THAT(refusal([](MapArguments& map) { map.address += 8; }), HasSubstr("the tensor's address"));
  EXPECT_THAT(refusal([](MapArguments& map) { map.extents[2] = 0; }), HasSubstr("the extent of axis 2 is 0"));
  EXPECT_THAT(refusal([](MapArguments& map) { map.strides[0] = 24; }),
              HasSubstr("the stride of axis 1 is 24"));
  EXPECT_THAT(refusal([](MapArguments& map) { map.box[1] = 257; }), HasSubstr("the box of axis 1 is 257"));
  EXPECT_THAT(refusal([](MapArguments& map) { map.box[0] = 6; }), HasSubstr("row in bytes is 24"));
  EXPECT_THAT(refusal([](MapArguments& map) { map.box[0] = 16, map.swizzle = 1; }),
              HasSubstr("outside 16 to 32"));
}

TEST_F(Pipelines, AMatrixCanBeStoredTransposed) {
  const Buffer<uint16_t> out(64);
  check(launch(kernel("store_transposed"), shape(1, 32, 128), out));
  const std::vector<uint16_t> got = out.read();
  for (int at = 0; at < 64; ++at) ASSERT_EQ(got[at], at % 8 * 8 + at / 8);
}

}  // namespace
}  // namespace gpusim::tests
