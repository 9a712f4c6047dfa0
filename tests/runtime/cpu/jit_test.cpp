#include "attnc/runtime/cpu/jit.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <future>
#include <limits>
#include <vector>

#include "attnc/dsl/error.h"
#include "attnc/runtime/cpu/compiler.h"

namespace attnc::cpu {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Compiles afresh, so that no test passes on a kernel cached by an earlier run.
Module build(const std::string& source) { return Module(compile(recipe_for(source, host_cpu()))); }

template <typename Signature>
Signature* function(const Module& module, std::string_view name) {
  return reinterpret_cast<Signature*>(module.symbol(name));
}

std::string returning(int value) { return fmt::format("extern \"C\" int answer() {{ return {}; }}", value); }

TEST(Jit, RunsVectorCode) {
  const Module module = build(R"(
    typedef float Vector __attribute__((vector_size(64), aligned(4)));
    extern "C" void square_and_add_one(float* x) { Vector& v = *(Vector*)x; v = v * v + 1.0f; })");
  std::array<float, 16> values{};
  values.fill(3);
  function<void(float*)>(module, "square_and_add_one")(values.data());
  EXPECT_THAT(values, Each(10.0F));
}

TEST(Jit, LinksBuiltinsThatBecomeLibraryCalls) {
  const Module module = build(R"(
    extern "C" double copy_and_log(double* to, const double* from, long count, long* calls) {
      __atomic_fetch_add(calls, 1, __ATOMIC_RELAXED);
      __builtin_memcpy(to, from, count * sizeof(double));
      return __builtin_log(to[0]);
    })");
  const double from = 5;
  double to = 0;
  long calls = 0;
  const auto copy_and_log = function<double(double*, const double*, long, long*)>(module, "copy_and_log");
  EXPECT_EQ(copy_and_log(&to, &from, 1, &calls), std::log(5.0));
  EXPECT_EQ(calls, 1);
}

TEST(Jit, AssemblesInlineAssembly) {
  const Module module = build(R"(extern "C" int same(int x) { asm volatile("nop" : "+r"(x)); return x; })");
  EXPECT_EQ(function<int(int)>(module, "same")(7), 7);
}

TEST(Jit, KeepsInfinitiesAndNans) {
  const Module module = build(R"(extern "C" float cancel(float x) { return x - x; })");
  EXPECT_TRUE(std::isnan(function<float(float)>(module, "cancel")(std::numeric_limits<float>::infinity())));
}

TEST(Jit, ReportsTheCompilersDiagnostics) {
  EXPECT_THAT([] { build("\nint broken() { return missing; }"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("kernel.cpp:2"), HasSubstr("identifier 'missing'"))));
}

TEST(Jit, ReportsBadAssembly) {
  EXPECT_THAT([] { build(R"(void broken() { asm("frobnicate"); })"); },
              ThrowsMessage<Error>(HasSubstr("frobnicate")));
}

TEST(Jit, NamesAFunctionThatNoLibraryHas) {
  EXPECT_THAT([] { build(R"(extern "C" int nowhere(); extern "C" int entry() { return nowhere(); })"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("cannot load"), HasSubstr("nowhere"))));
}

TEST(Jit, RefusesBytesThatAreNoObjectFile) {
  EXPECT_THAT([] { Module("plain text"); }, ThrowsMessage<Error>(HasSubstr("cannot load")));
}

TEST(Jit, NamesAMissingSymbol) {
  EXPECT_THAT([] { build(returning(1)).symbol("question"); },
              ThrowsMessage<Error>(HasSubstr("no symbol 'question'")));
}

TEST(Jit, CompilesOnManyThreadsAtOnce) {
  std::array<std::future<int>, 8> answers;
  for (int i = 0; i < std::ssize(answers); ++i) {
    answers[i] =
        std::async(std::launch::async, [i] { return function<int()>(build(returning(i)), "answer")(); });
  }
  for (int i = 0; i < std::ssize(answers); ++i) EXPECT_EQ(answers[i].get(), i);
}

#ifdef ATTNC_SANITIZE
TEST(JitDeathTest, ReportsAStoreOutOfBounds) {
  const Module module = build(R"(extern "C" void store(float* x, long i) { x[i] = 1; })");
  std::vector<float> four(4);
  EXPECT_DEATH(function<void(float*, long)>(module, "store")(four.data(), 4), "heap-buffer-overflow");
}

TEST(JitDeathTest, ReportsSignedOverflow) {
  const Module module = build(R"(extern "C" int square(int x) { return x * x; })");
  EXPECT_DEATH(function<int(int)>(module, "square")(1 << 20), "kernel.cpp:1.*signed integer overflow");
}
#endif

TEST(HostCpu, DescribesThisMachine) {
  const HostCpu& cpu = host_cpu();
  EXPECT_NE(cpu.model, "");
  EXPECT_GE(cpu.hardware_threads, 1);
  EXPECT_FALSE(cpu.has("no-such-feature"));
#ifdef __x86_64__
  EXPECT_EQ(cpu.has("avx2"), __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(cpu.has("avx512f"), __builtin_cpu_supports("avx512f") != 0);
#else
  EXPECT_TRUE(cpu.has("neon"));
#endif
}

}  // namespace
}  // namespace attnc::cpu
