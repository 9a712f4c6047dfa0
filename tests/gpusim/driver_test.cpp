#include <iostream>
#include <thread>

#include "harness.h"

namespace gpusim::tests {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

const std::string& driver_ptx() {
  return ptx_of(R"(
    extern "C" __global__ void __launch_bounds__(256) add(int* x, int amount) { x[threadIdx.x] += amount; }
    extern "C" __global__ void fixed(int* x) {
      __shared__ volatile int s[256];
      s[threadIdx.x % 256] = 1;
    }
    extern "C" __global__ void empty() {}
    extern "C" __global__ void columns(const int* in, int* out, int stride, int rounds) {
      __shared__ volatile int s[32 * 33];
      #pragma unroll 1
      for (int i = 0; i < rounds; ++i) s[threadIdx.x * stride] = 1;
      out[threadIdx.x] = in[threadIdx.x * stride];
    }
    extern "C" __global__ void rows(int* out, int pitch) {
      __shared__ int4 s[32 * 9];
      s[threadIdx.x * pitch] = make_int4(pitch, 1, 2, 3);
      __syncwarp();
      int a, b, c, d;
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                   : "r"((unsigned)__cvta_generic_to_shared(s + threadIdx.x * pitch)) : "memory");
      out[threadIdx.x] = a + b + c + d;
    })",
                "sm_75");
}

std::string refusal_of_launch(Entry* entry, const LaunchConfig& config) {
  return complaints_of([&] { EXPECT_EQ(launch(entry, config, Pointer(), 0), InvalidValue); });
}

using LaunchLimits = SimulatorTest;

TEST_F(LaunchLimits, BoundThreadsAndGrids) {
  Entry* empty = load(driver_ptx(), "empty");
  EXPECT_EQ(launch(empty, shape(1, 1024)), Success);
  EXPECT_THAT(refusal_of_launch(empty, {{1, 1, 1}, {33, 32, 1}}),
              HasSubstr("threads is 1056, outside 1 to 1024"));
  EXPECT_THAT(refusal_of_launch(empty, {{1, 1, 1}, {1, 1, 65}}), HasSubstr("block's size in z is 65"));
  EXPECT_THAT(refusal_of_launch(empty, {{1, 65536, 1}, {1, 1, 1}}), HasSubstr("grid's size in y is 65536"));
  EXPECT_THAT(refusal_of_launch(empty, shape(0, 32)), HasSubstr("grid's size in x is 0"));
  EXPECT_THAT(refusal_of_launch(load(driver_ptx(), "add"), shape(1, 257)), HasSubstr("outside 1 to 256"));
}

TEST_F(LaunchLimits, BoundSharedMemoryAsEachDeviceDoes) {
  for (const auto& device : {std::pair{Sm75, 64}, {Sm80, 163}, {Sm90, 227}, {Sm120, 99}}) {
    const ScopedContext scope(device.first);
    Entry* entry = load(driver_ptx(), "fixed");
    const int most = (device.second - 1) * 1024;
    EXPECT_EQ(launch(entry, shape(1, 32, 47 * 1024), Pointer()), Success);
    EXPECT_THAT(refusal_of_launch(entry, shape(1, 32, 47 * 1024 + 1)), HasSubstr("dynamic shared memory"));
    EXPECT_THAT(complaints_of([&] {
                  EXPECT_EQ(cuFuncSetAttribute(entry, MaxDynamicSharedBytes, most + 1), InvalidValue);
                }),
                HasSubstr("a block has at most"));
    EXPECT_EQ(cuFuncSetAttribute(entry, MaxDynamicSharedBytes, most), Success);
    EXPECT_EQ(launch(entry, shape(1, 32, most), Pointer()), Success);
    int blocks = 0;
    check(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, entry, 32, most));
    EXPECT_EQ(blocks, 1);
  }
}

using Counters = SimulatorTest;

TEST_F(Counters, FollowTheStride) {
  Entry* entry = load(driver_ptx(), "columns");
  const Buffer in(std::vector<int>(32 * 33)), out(std::vector<int>(32));
  for (const auto [stride, conflicts, sectors] :
       {std::array{0, 0, 1}, {1, 0, 4}, {2, 1, 8}, {32, 31, 32}, {33, 0, 32}}) {
    SCOPED_TRACE(stride);
    const nlohmann::json report =
        count([&, s = stride] { launch(entry, shape(1, 32), in, out, s, 10); }).at(0);
    EXPECT_EQ(report["main_loop"]["bank_conflicts"], 10 * conflicts);
    EXPECT_EQ(report["main_loop"]["sectors_read"], 0);
    EXPECT_EQ(report["total"]["sectors_read"], sectors);
    EXPECT_EQ(report["total"]["sectors_written"], 4);
  }
}

TEST_F(Counters, TakeWideAccessesEightLanesAtATime) {
  Entry* entry = load(driver_ptx(), "rows");
  const auto conflicts = [&](int pitch) {
    return count([&] { launch(entry, shape(1, 32), Buffer<int>(32), pitch); })
        .at(0)["total"]["bank_conflicts"];
  };
  EXPECT_EQ(conflicts(1), 0);
  EXPECT_EQ(conflicts(9), 0);
  EXPECT_EQ(conflicts(8), 2 * 4 * 7);
}

TEST_F(Counters, SeeDivergedLanesMeetAgainWhereverTheArmsLie) {
  Entry* entry = load(R"(
    .target sm_80
    .entry k() {
      .reg .b32 %r; .reg .pred %p;
      mov.b32 %r, %laneid;
      loop: setp.eq.u32 %p, %r, 2;
      @%p bra cold;
      join: add.u32 %r, %r, 32;
      setp.lt.u32 %p, %r, 96;
      @%p bra loop;
      ret;
      cold: bra join;
    })",
                      "k");
  const nlohmann::json report = count([&] { launch(entry, shape(1, 32)); }).at(0);
  EXPECT_EQ(report["main_loop"]["instructions"], 3 * 5 + 1);
  EXPECT_EQ(report["total"]["instructions"], 3 * 5 + 3);
  EXPECT_EQ(report["lines"][3]["line"], 8);
  EXPECT_EQ(report["lines"][3]["instructions"], 3);
}

using Calls = SimulatorTest;

TEST_F(Calls, RefuseCubinsAndNewerCode) {
  Module* module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, "\177ELF"), NoBinaryForGpu);
  EXPECT_THAT(complaints_of([&] { EXPECT_EQ(cuModuleLoadData(&module, ".target sm_90\n"), InvalidPtx); }),
              HasSubstr("code for sm_90 does not run on sm_80"));
}

TEST_F(Calls, RefuseWhatBelongsElsewhere) {
  Entry* entry = load(driver_ptx(), "empty");
  const Buffer<int> memory(4);
  EXPECT_THAT(complaints_of([&] { EXPECT_EQ(cuMemsetD32_v2(memory.pointer, 0, 5), InvalidValue); }),
              HasSubstr("no allocation"));
  const ScopedContext other(Sm90);
  EXPECT_THAT(complaints_of([&] { EXPECT_EQ(launch(entry, shape(1, 1)), InvalidHandle); }),
              HasSubstr("another context"));
  EXPECT_THAT(complaints_of([&] { EXPECT_EQ(cuMemsetD32_v2(memory.pointer, 0, 4), InvalidValue); }),
              HasSubstr("another device"));
}

TEST_F(Calls, ReturnUnwrittenMemoryAsNans) {
  const Buffer<int> from(2), to(std::vector<int>{1, 2});
  check(cuMemsetD32_v2(from.pointer, 7, 1));
  check(cuMemcpyDtoD_v2(to.pointer, from.pointer, 8));
  EXPECT_THAT(to.read(), ElementsAre(7, -1));
}

TEST_F(Calls, ComeFromManyThreads) {
  Entry* entry = load(driver_ptx(), "add");
  const Buffer x(std::vector<int>(64));
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&] {
      EXPECT_EQ(cuCtxSynchronize(), InvalidContext);
      EXPECT_EQ(cuCtxSetCurrent(context.get()), Success);
      for (int round = 0; round < 50; ++round) EXPECT_EQ(launch(entry, shape(1, 64), x, 1), Success);
    });
  }
  threads.clear();
  EXPECT_THAT(x.read(), Each(200));
}

TEST_F(Calls, TimeMoreWorkAsLonger) {
  Entry* entry = load(driver_ptx(), "empty");
  Event *start = nullptr, *end = nullptr;
  check(cuEventCreate(&start, 0));
  check(cuEventCreate(&end, 0));
  const auto time = [&](unsigned blocks) {
    float milliseconds = 0;
    check(cuEventRecord(start, nullptr));
    check(launch(entry, shape(blocks, 32)));
    check(cuEventRecord(end, nullptr));
    check(cuEventElapsedTime(&milliseconds, start, end));
    return milliseconds;
  };
  EXPECT_FLOAT_EQ(time(8), time(8));
  EXPECT_GT(time(64), time(8));
}

/// Starts the driver with the settings, and prints what it offers. It reads them only once in a process.
[[noreturn]] void start_with(const std::map<std::string, std::string>& settings) {
  for (const char* name : {"GPUSIM_ARCH", "GPUSIM_DEVICES"}) unsetenv(name);
  for (const auto& [name, value] : settings) setenv(name.c_str(), value.c_str(), 1);
  if (const Result result = cuInit(0)) std::_Exit(result);
  std::array<char, 64> name{};
  for (int i = 0; cuDeviceGetName(name.data(), name.size(), i) == Success; ++i)
    std::cerr << name.data() << ';';
  Context* context = nullptr;
  check(cuCtxCreate_v2(&context, 0, 0));
  std::_Exit(launch(load(".target sm_75\n.entry k() { ret; }", "k"), shape(3, 64)));
}

TEST(Environment, ChoosesTheDevicesAndTheFileOfCounters) {
  using testing::ExitedWithCode;
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(start_with({}), ExitedWithCode(Success), "^gpusim simulator of sm_80;$");
  EXPECT_EXIT(start_with({{"GPUSIM_ARCH", "sm_75,sm_120"}, {"GPUSIM_DEVICES", "3"}}), ExitedWithCode(Success),
              "sm_75;.*sm_120;.*sm_75;$");
  EXPECT_EXIT(start_with({{"GPUSIM_DEVICES", "0"}}), ExitedWithCode(NoDevice), "");
  EXPECT_EXIT(start_with({{"GPUSIM_DEVICES", "two"}}), ExitedWithCode(InvalidValue), "'two', not a count");
  EXPECT_EXIT(start_with({{"GPUSIM_ARCH", "sm_60"}}), ExitedWithCode(InvalidValue), "'sm_60', not sm_75");
  EXPECT_EXIT(start_with({{"GPUSIM_COUNTERS", "/dev/stderr"}}), ExitedWithCode(Success),
              R"("kernel":"k".*"total":."instructions":6,)");
}

struct Graphs : SimulatorTest {
  Stream* stream = nullptr;
  Graph* graph = nullptr;

  Graphs() { check(cuStreamCreate(&stream, 0)); }
};

TEST_F(Graphs, RunOnlyWhenLaunched) {
  Entry* entry = load(driver_ptx(), "add");
  const Buffer x(std::vector<int>(32));
  check(cuStreamBeginCapture_v2(stream, GlobalCapture));
  check(launch(entry, shape(1, 32, 0, stream), x, 5));
  check(cuStreamEndCapture(stream, &graph));
  EXPECT_THAT(x.read(), Each(0));
  Graph* executable = nullptr;
  check(cuGraphInstantiateWithFlags(&executable, graph, 0));
  check(cuGraphDestroy(graph));
  for (int i = 0; i < 2; ++i) check(cuGraphLaunch(executable, stream));
  EXPECT_THAT(x.read(), Each(10));
}

TEST_F(Graphs, AllocateAndFreeAtEachLaunch) {
  Entry* entry = load(driver_ptx(), "add");
  const Buffer x(std::vector<int>(32));
  Pointer scratch = 0;
  check(cuStreamBeginCapture_v2(stream, GlobalCapture));
  check(cuMemAllocAsync(&scratch, 128, stream));
  check(cuMemcpyDtoDAsync_v2(scratch, x.pointer, 128, stream));
  check(launch(entry, shape(1, 32, 0, stream), scratch, 5));
  check(cuMemcpyDtoDAsync_v2(x.pointer, scratch, 128, stream));
  check(cuMemFreeAsync(scratch, stream));
  EXPECT_THAT(complaints_of([&] { EXPECT_EQ(cuMemFreeAsync(x.pointer, stream), InvalidValue); }),
              testing::HasSubstr("did not allocate"));
  check(cuStreamEndCapture(stream, &graph));
  Graph* executable = nullptr;
  check(cuGraphInstantiateWithFlags(&executable, graph, 0));
  for (int i = 0; i < 2; ++i) check(cuGraphLaunch(executable, stream));
  EXPECT_THAT(x.read(), Each(10));
  int device = 0;
  EXPECT_EQ(cuPointerGetAttribute(&device, 9, scratch), InvalidValue);
}

TEST_F(Graphs, AreSpoiledByAllocationAndSynchronisation) {
  Pointer pointer = 0;
  const std::pair<std::function<Result()>, Result> spoilers[] = {
      {[&] { return cuMemAlloc_v2(&pointer, 4); }, CaptureUnsupported},
      {[&] { return cuStreamSynchronize(stream); }, CaptureUnsupported},
      {cuCtxSynchronize, CaptureUnsupported},
      {[] { return cuStreamSynchronize(nullptr); }, CaptureImplicit}};
  for (const auto& [call, result] : spoilers) {
    check(cuStreamBeginCapture_v2(stream, GlobalCapture));
    EXPECT_EQ(call(), result);
    EXPECT_EQ(cuStreamEndCapture(stream, &graph), CaptureInvalidated);
  }
}

}  // namespace
}  // namespace gpusim::tests
