// What NVRTC makes of the shipped specs. None of this needs a GPU.

#include <gmock/gmock.h>

#include <regex>

#include "attnc/codegen/gradient.h"
#include "attnc/runtime/cuda/module.h"
#include "attnc/runtime/kernel_cache.h"
#include "attnc/runtime/planner.h"
#include "attnc/specs/catalogue.h"
#include "support/scratch_folder.h"

namespace attnc::testing {
namespace {

using ::testing::HasSubstr;

cuda::Binary build(const Variant& variant, const Options& options, const std::string& arch,
                   const Schedule& pins = {}) {
  const Planner planner(Problem::example(variant, {options}), {.schedule = pins, .target = "cuda:" + arch});
  return cuda::load_source(planner.source(planner.plan()), *planner.target().arch())->binary();
}

/// What ptxas reports as spilled, for each function.
std::vector<int> spilled_bytes(const std::string& log) {
  const std::regex line(R"((\d+) bytes spill stores, (\d+) bytes spill loads)");
  std::vector<int> bytes;
  for (std::sregex_iterator match(log.begin(), log.end(), line); match != std::sregex_iterator(); ++match)
    bytes.push_back(std::stoi((*match)[1]) + std::stoi((*match)[2]));
  return bytes;
}

class BuildsOfSpec : public ::testing::TestWithParam<std::string> {
 protected:
  const Variant& variant = specs::find(GetParam());
};

TEST_P(BuildsOfSpec, GiveACubinForEachGeneration) {
  for (const char* arch : {"sm_75", "sm_80", "sm_90", "sm_120"})
    EXPECT_THAT(build(variant, {{"dtype", "f16"}}, arch).cubin, ::testing::StartsWith("\177ELF")) << arch;
}

/// The specs whose default schedules are tuned for registers. docs/performance.md names those that spill.
class RegistersOfSpec : public BuildsOfSpec {};
INSTANTIATE_TEST_SUITE_P(Builds, RegistersOfSpec,
                         ::testing::Values("sdpa", "decode", "varlen", "paged", "merge"),
                         [](const auto& test) { return test.param; });

TEST_P(RegistersOfSpec, SpillNothingInHalfPrecision) {
  for (const char* arch : {"sm_80", "sm_90", "sm_90a"}) {
    for (const char* dtype : {"f16", "bf16"}) {
      for (const int64_t width : {64, 128}) {
        const Options options = {{"dtype", dtype}, {GetParam() == "merge" ? "value_dim" : "key_dim", width}};
        const std::string log = build(variant, options, arch).log;
        EXPECT_THAT(spilled_bytes(log), AllOf(Not(::testing::IsEmpty()), ::testing::Each(0)))
            << dtype << " at width " << width << " on " << arch << "\n"
            << log;
      }
    }
  }
}

TEST(Builds, LatentAttentionKeepsItsDotsInTheBackgroundAndSpillsNothing) {
  const cuda::Binary binary = build(
      specs::find("mla"), {{"dtype", "bf16"}, {"heads", 128}, {"batch", 128}, {"kv_len", 4096}}, "sm_90a");
  EXPECT_THAT(binary.ptx, AllOf(HasSubstr("wgmma.mma_async"), Not(HasSubstr("mma.sync"))));
  EXPECT_THAT(binary.log, Not(HasSubstr("serialized")));
  EXPECT_THAT(spilled_bytes(binary.log), AllOf(Not(::testing::IsEmpty()), ::testing::Each(0))) << binary.log;
}

class BuildsWithRoles : public ::testing::TestWithParam<std::pair<int, int>> {};
INSTANTIATE_TEST_SUITE_P(Builds, BuildsWithRoles,
                         ::testing::Values(std::pair(64, 64), std::pair(128, 128), std::pair(192, 128),
                                           std::pair(256, 256)));

TEST_P(BuildsWithRoles, KeepTheirDotsInTheBackgroundAndSpillNoTile) {
  const auto [key_dim, value_dim] = GetParam();
  const Options options = {{"dtype", "bf16"},    {"causal", true},        {"heads", 32},
                           {"kv_heads", 8},      {"q_len", 4096},         {"kv_len", 4096},
                           {"key_dim", key_dim}, {"value_dim", value_dim}};
  const cuda::Binary binary = build(with_gradients(specs::find("sdpa"), {"q", "k", "v"}), options, "sm_90a",
                                    {.copies = Copies::Bulk});
  EXPECT_THAT(binary.ptx,
              AllOf(HasSubstr("setmaxnreg"), HasSubstr("cp.async.bulk.tensor"), Not(HasSubstr("mma.sync"))));
  EXPECT_THAT(binary.log, AllOf(Not(HasSubstr("serialized")), Not(HasSubstr("ignored"))));
  // The log cannot tell roles apart. The courier of a one-sweep backward pass has 24 registers, and keeps a
  // few of its scalars on the stack.
  const std::vector<int> spills = spilled_bytes(binary.log);
  EXPECT_THAT(spills,
              AllOf(Not(::testing::IsEmpty()), ::testing::Each(::testing::Le(key_dim <= 128 ? 160 : 0))))
      << binary.log;
  EXPECT_LE(std::ranges::count_if(spills, [](int bytes) { return bytes > 0; }), 1) << binary.log;
}

std::vector<std::string> spec_names() {
  std::vector<std::string> names;
  for (const Variant& variant : specs::all()) names.push_back(variant.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Builds, BuildsOfSpec, ::testing::ValuesIn(spec_names()),
                         [](const auto& test) { return test.param; });

constexpr const char* kTrivialKernel = R"(extern "C" __global__ void trivial(int* x) { *x = 1; })";

TEST(CudaCompiler, WrongSourceIsAnErrorWithTheDiagnostics) {
  EXPECT_THAT(
      [] { cuda::load_source("__global__ void f() { missing(); }", cuda::find_arch("sm_80")); },
      ::testing::ThrowsMessage<Error>(AllOf(HasSubstr("NVRTC_ERROR_COMPILATION"), HasSubstr("missing"))));
}

TEST(CudaCompiler, AGpuThatIsNewerThanNvrtcGetsPtx) {
  const cuda::Binary binary =
      cuda::load_source(kTrivialKernel, cuda::arch_of_device(990, 1 << 16, 1))->binary();
  EXPECT_EQ(binary.cubin, "");
  EXPECT_THAT(binary.ptx, HasSubstr(".entry trivial"));
}

TEST(CudaCompiler, AWarmCacheGivesTheSameCodeAndLogWithoutCompiling) {
  const ScratchFolder folder;
  const Recipe recipe = cuda::recipe_for(kTrivialKernel, cuda::find_arch("sm_80"));
  KernelCache cold(folder.path(), 1 << 20);
  KernelCache warm(folder.path(), 1 << 20);
  const cuda::Binary compiled = cold.get<cuda::Module>(recipe, cuda::compile)->binary();
  const cuda::Binary stored = warm.get<cuda::Module>(recipe, cuda::compile)->binary();
  EXPECT_EQ(warm.info().compilations, 0);
  EXPECT_EQ(std::tie(stored.cubin, stored.ptx, stored.log),
            std::tie(compiled.cubin, compiled.ptx, compiled.log));
  EXPECT_THAT(stored.log, HasSubstr("registers"));
  EXPECT_NE(cache_key(recipe), cache_key(cuda::recipe_for(kTrivialKernel, cuda::find_arch("sm_86"))));
}

}  // namespace
}  // namespace attnc::testing
