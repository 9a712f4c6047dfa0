#include "attnc/runtime/export.h"

#include <gmock/gmock.h>

#include "attnc/runtime/call/signature.h"
#include "attnc/runtime/cpu/executable.h"
#include "attnc/runtime/planner.h"
#include "support/calls.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace attnc {
namespace {

using namespace testing;
using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::HasSubstr;
using ::testing::Not;

class Export : public ::testing::Test {
 protected:
  static Problem decode(int64_t kv_len) {
    return small_problem("decode", {{"batch", 2}, {"kv_len", kv_len}});
  }

  void remember(const Problem& problem, const std::string& schedule) {
    store.put(
        {.key = Planner(problem, settings).key(), .spec = "decode", .schedule = schedule, .seconds = 1});
  }

  std::string file(const std::string& name, const std::vector<Problem>& problems = {decode(100)}) const {
    return export_kernel("step", problems, settings).at(name);
  }

  /// Runs exported source at one length, and gives the size of its workspace, which tells split counts apart.
  size_t run(const std::string& source, int64_t kv_len, int64_t splits = 0) const {
    const Problem problem = decode(kv_len);
    const Tensors inputs = sample_inputs(problem, Sampling::Full);
    const Signature signature(problem, {}, false);
    const Tensors outputs = signature.outputs(inputs, {}, problem.symbols, true);
    const PackedCall packed{.words = signature.pack(inputs, outputs, {})};
    const auto executable = cpu::make_executable(source, "step", splits);
    EXPECT_EQ(executable->run(packed, settings, {}, {}), ATTNC_OK);
    EXPECT_TRUE(matches_reference("decode", {}, inputs, outputs));
    return executable->workspace_size(packed, settings, {});
  }

  const ScratchFolder folder;
  TuningStore store{folder / "tuning.json"};
  Settings settings{.tuning = &store};
};

TEST_F(Export, BakesEachTunedScheduleForItsBucketAndServesOtherShapesToo) {
  remember(decode(64), "splits=3");
  remember(decode(256), "splits=37");
  const std::string source = file("step.cpp");
  for (const int64_t kv_len : {33, 64}) EXPECT_EQ(run(source, kv_len), run(source, kv_len, 3));
  for (const int64_t kv_len : {129, 256}) EXPECT_EQ(run(source, kv_len), run(source, kv_len, 37));
  for (const int64_t kv_len : {0, 32, 65, 128, 257}) {
    EXPECT_NE(run(source, kv_len), run(source, kv_len, 3));
    EXPECT_NE(run(source, kv_len), run(source, kv_len, 37));
  }
}

TEST_F(Export, SchedulesThatDifferInTheirSplitCountsShareCode) {
  settings.target = "cpu:avx2";  // Its estimate, which serves the other sizes, takes steps of 16 too.
  remember(decode(64), "splits=3 tile_stream=16");
  remember(decode(256), "splits=37 tile_stream=16");
  EXPECT_THAT(file("step.cpp"), Not(HasSubstr("Plan2")));
  remember(decode(1024), "splits=2 tile_stream=32");
  EXPECT_THAT(file("step.cpp"), HasSubstr("Plan2"));
}

TEST_F(Export, BucketsTunedToOtherWarpsOrStagesGetKernelsOfTheirOwn) {
  settings.target = "cuda:sm_80";
  const auto plans_with = [&](const std::string& second) {
    remember(decode(64), "splits=3 warps=2 stages=2");
    remember(decode(256), second);
    const std::string source = file("step.cu");
    int count = 0;
    while (source.find(fmt::format("struct Plan{} ", count + 1)) != std::string::npos) ++count;
    return count;
  };
  const int shared = plans_with("splits=3 warps=2 stages=2");
  EXPECT_EQ(plans_with("splits=3 warps=8 stages=2"), shared + 1);
  EXPECT_EQ(plans_with("splits=3 warps=2 stages=4"), shared + 1);
}

TEST_F(Export, LeavesOutSchedulesTunedForAnotherAlgorithmOrTarget) {
  const std::string untuned = file("step.json");
  remember(small_problem("decode", {{"dtype", "f16"}}), "splits=37");
  settings.target = "cpu:portable512";
  remember(decode(64), "splits=37");
  settings.target = "cpu";
  EXPECT_EQ(file("step.json"), untuned);
}

TEST_F(Export, BakesWhatAnyCardOfTheTargetsArchitectureHasTuned) {
  settings.target = "cuda:sm_80";
  const auto remember_on = [&](const std::string& card, int64_t kv_len, const std::string& schedule) {
    TuningKey key = Planner(decode(kv_len), settings).key();
    key.device = card;
    store.put({.key = key, .spec = "decode", .schedule = schedule, .seconds = 1});
  };
  remember_on("A100, 108 multiprocessors, sm_80", 64, "splits=37");
  remember_on("H100, 132 multiprocessors, sm_90", 256, "splits=41");
  remember_on("A30, 56 multiprocessors, sm_80", 1024, "splits=43");
  remember(decode(1024), "splits=47");
  const std::string source = file("step.cu");
  EXPECT_THAT(source, AllOf(HasSubstr("context.splits : 37}"), HasSubstr("context.splits : 47}")));
  EXPECT_THAT(source, Not(AnyOf(HasSubstr("context.splits : 41}"), HasSubstr("context.splits : 43}"))));
}

TEST_F(Export, ABatchInvariantKernelHasOneScheduleForAllShapes) {
  settings.schedule.batch_invariant = true;
  const std::string one = file("step.cpp");
  remember(decode(64), "splits=37");
  EXPECT_EQ(file("step.cpp", {decode(64), decode(65536)}), one);
}

TEST_F(Export, RefusesProblemsThatNeedDifferentKernels) {
  EXPECT_REFUSED(file("step.h", {decode(64), small_problem("decode", {{"heads", 8}})}),
                 "run-time dimensions only");
  EXPECT_REFUSED(file("step.h", {}), "'step' needs at least one problem");
}

TEST_F(Export, RefusesANameThatCCannotUse) {
  for (const char* name : {"int", "main", "2fast", "my-kernel", "attnc_tensor", "ATTNC_OK"})
    EXPECT_REFUSED(export_kernel(name, {decode(64)}, settings), name);
}

}  // namespace
}  // namespace attnc
