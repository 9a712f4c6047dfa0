#include "attnc/runtime/tuner.h"

#include <gmock/gmock.h>

#include <set>

#include "attnc/runtime/cuda/clock.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/tune/test_bed.h"
#include "cuda/device.h"
#include "support/calls.h"
#include "support/scratch_folder.h"

namespace attnc::testing {
namespace {

class CudaTuner : public ::testing::Test {
 protected:
  const Variant& variant = specs::find("decode");
  const Options options;
  const Problem problem = small_problem("decode", {{"dtype", "f16"}, {"batch", 1}, {"kv_len", 1024}});
  const Tensors inputs = sample_inputs(problem, Sampling::Full);
  const ScratchFolder folder;
  TuningStore store{folder / "tuning.json"};
  Settings settings{.target = "cuda", .tuning = &store};
};

TEST_F(CudaTuner, StoresAWinnerUnderTheGpusModelWhichLaterKernelsUse) {
  settings.schedule = {.lanes = Lanes::Width, .tile_stream = 64, .stages = 2};
  const TuningRecord record = tune(variant, options, cuda::upload(inputs, kGpu), settings, {.seconds = 1e6});
  EXPECT_THAT(record.key.device, ::testing::StartsWith(cuda::properties(kGpu).name));
  EXPECT_GT(record.trials.size(), 1);
  for (const TuningTrial& trial : record.trials) EXPECT_GT(trial.seconds, 0) << trial.schedule;

  settings.schedule = {};
  const Plan plan = Planner(problem, settings).plan();
  EXPECT_EQ(plan.origin, "tuned");
  EXPECT_EQ(plan.schedule().splits, Schedule::parse(record.schedule).splits);
  EXPECT_EQ(Planner(problem, {.tuning = &store}).plan().origin, "estimated");
}

TEST_F(CudaTuner, AKernelCanTuneOnFirstUse) {
  settings.tune_seconds = 0.01;
  EXPECT_TRUE(matches_reference("decode", options, inputs, Kernel(variant, options, settings)(inputs)));
  EXPECT_EQ(store.records().size(), 1);
}

TEST_F(CudaTuner, SearchesKernelsWithRolesOnlyUnderTheirPin) {
  const Problem prefill =
      small_problem("sdpa", {{"dtype", "fp8"}, {"key_dim", 128}, {"q_len", 4096}, {"kv_len", 4096}});
  settings.target = "cuda:sm_90a";
  for (const Schedule& other : Planner(prefill, settings).candidates())
    EXPECT_EQ(other.copies, Copies::Async);

  settings.schedule = {.copies = Copies::Bulk, .fp8_weights = true};
  const Planner pinned(prefill, settings);
  std::set<std::string> tiles;
  for (const Schedule& other : pinned.candidates()) {
    EXPECT_EQ(other.copies, Copies::Bulk);
    tiles.insert(to_string(
        Schedule{.tile_rows = other.tile_rows, .tile_stream = other.tile_stream, .stages = other.stages}));
  }
  EXPECT_GE(tiles.size(), 5);

  store.put({.key = pinned.key(), .schedule = to_string(pinned.candidates().back())});
  settings.schedule = {.copies = Copies::Bulk};
  EXPECT_TRUE(Planner(prefill, settings).is_tuned());
  EXPECT_EQ(Planner(prefill, settings).plan().schedule().fp8_weights, std::nullopt);
  settings.schedule = {};
  EXPECT_EQ(Planner(prefill, settings).plan().origin, "estimated");
}

TEST_F(CudaTuner, PassesOverTilesThatOutgrowABlock) {
  TestBed bed(variant, options, problem, inputs, settings, kGpu);
  const std::vector<Schedule> upcoming = {{.splits = 2}};
  EXPECT_FALSE(bed.accepts({.lanes = Lanes::Rows, .tile_rows = 1024, .tile_stream = 4096}, upcoming));
  EXPECT_TRUE(bed.accepts(upcoming[0], {}));
}

/// The interpreter's clock advances by what each launch does, and by nothing else.
TEST(SimulatedClock, LeavesOutTheEvictionsBetweenCalls) {
  const cuda::ColdClock clock(kGpu);
  EXPECT_THAT(clock.time([] {}, 3), ::testing::ElementsAre(0, 0, 0));
  EXPECT_THAT(clock.time([&] { clock.time([] {}, 0); }, 2), ::testing::Each(::testing::Gt(0)));
}

}  // namespace
}  // namespace attnc::testing
