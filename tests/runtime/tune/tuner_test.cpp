#include "attnc/runtime/tuner.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "attnc/runtime/check.h"
#include "attnc/runtime/kernel.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/samples.h"
#include "attnc/runtime/timing.h"
#include "attnc/specs/catalogue.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace attnc {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

TEST(Timing, TheMedianOfAnEvenCountLiesBetweenTwo) {
  EXPECT_EQ(median({9, 1, 2}), 2);
  EXPECT_EQ(median({9, 1, 2, 4}), 3);
}

TEST(Timing, AClearWinIsBothLargeAndSteady) {
  const std::vector<double> drifting = {10, 20, 40, 10};
  EXPECT_TRUE(is_clearly_faster({9, 18, 36, 50}, drifting));
  EXPECT_FALSE(is_clearly_faster({9.9, 19.8, 39.6, 9.9}, drifting));
  EXPECT_FALSE(is_clearly_faster({1, 2, 41, 11}, drifting));
}

TEST(Timing, CallablesTakeTurnsAfterAWarmUp) {
  std::string turns;
  const auto runner = [&](char name) {
    return [&turns, name] {
      if (!turns.ends_with(name)) turns += name;
    };
  };
  EXPECT_EQ(time_in_turn({runner('a'), runner('b')}, 0, 3).size(), 2);
  EXPECT_EQ(turns, "abababab");
}

class Tuner : public ::testing::Test {
 protected:
  TuningRecord run(const TuneOptions& how) const { return tune(variant, {}, inputs, settings, how); }

  /// Leaves only the split count open, so that one compilation serves the whole search.
  void pin_tiles() {
    settings.schedule = Planner(problem, settings).candidates().at(0);
    settings.schedule.splits.reset();
  }

  static constexpr double kAmple = 1e6;
  const Variant& variant = specs::find("decode");
  const Problem problem = Problem::example(
      variant, {.options = {{"batch", 1}, {"heads", 2}, {"kv_heads", 1}, {"kv_len", 4096}, {"key_dim", 16}}});
  Tensors inputs = sample_inputs(problem, Sampling::Full);
  const testing::ScratchFolder folder;
  TuningStore store{folder / "tuning.json"};
  Settings settings{.threads = 2, .tuning = &store};
};

std::set<std::string> schedules_in(const TuningRecord& record) {
  std::set<std::string> schedules;
  for (const TuningTrial& trial : record.trials) schedules.insert(trial.schedule);
  return schedules;
}

TEST_F(Tuner, StoresTheWinnerOfDistinctTrialsAndReportsEach) {
  std::vector<size_t> done;
  const auto progress = [&](const TuneProgress& now) {
    done.push_back(now.done);
    EXPECT_LE(now.done, now.total);
  };
  const TuningRecord record = run({.seconds = kAmple, .progress = progress});
  const Planner planner(problem, settings);
  EXPECT_EQ(store.find(planner.key()), record);
  EXPECT_EQ(record.spec, "decode");
  EXPECT_GT(record.trials.size(), 1);
  EXPECT_EQ(schedules_in(record).size(), record.trials.size());
  EXPECT_THAT(record.trials, Contains(TuningTrial{record.schedule, record.seconds}));
  EXPECT_EQ(Schedule::parse(record.trials[0].schedule).splits, planner.candidates()[0].splits);
  EXPECT_EQ(record.trials[0].seconds, record.estimated_seconds);
  ASSERT_EQ(done.size(), record.trials.size());
  for (size_t n = 0; n < done.size(); ++n) EXPECT_EQ(done[n], n + 1);
}

TEST_F(Tuner, WithNoBudgetTheEstimateStands) {
  const TuningRecord record = run({.seconds = 0, .store = false});
  ASSERT_EQ(record.trials.size(), 1);
  EXPECT_EQ(record.schedule, record.trials[0].schedule);
  EXPECT_TRUE(store.records().empty());
}

TEST_F(Tuner, AnExhaustiveSearchIgnoresTheBudgetAndRespectsPins) {
  pin_tiles();
  const Planner planner(problem, settings);
  const TuningRecord record = run({.seconds = 0, .exhaustive = true});
  EXPECT_GT(record.trials.size(), 1);
  EXPECT_GE(record.trials.size(), planner.resplit(planner.candidates()[0]).size());
  for (const TuningTrial& trial : record.trials) {
    EXPECT_EQ(Schedule::parse(trial.schedule).tile_stream, settings.schedule.tile_stream);
  }
}

TEST_F(Tuner, TheCallersTensorsMayBeStridedOrNanAndAreLeftAlone) {
  const Tensor keys = inputs.at("k");
  inputs.at("k") = Tensor(keys.dtype(), keys.shape(), keys.address(Shape{0, 0, 4095, 0}), {0, 0, -16, 1});
  inputs.at("q") = Tensor(keys.dtype(), {1, 2, 16}, keys.data(), {0, 0, 3});
  inputs.at("v").set(Shape{0, 0, 7, 7}, std::nan(""));
  const std::vector<double> before = keys.values();
  run({.seconds = 0});
  EXPECT_EQ(store.records().size(), 1);
  EXPECT_EQ(keys.values(), before);
  EXPECT_TRUE(std::isnan(inputs.at("v").get(Shape{0, 0, 7, 7})));
}

TEST_F(Tuner, AWrongWinnerIsAnErrorAndIsNotStored) {
  settings.schedule.splits = 4;
  settings.parallel_for = [](int64_t, const std::function<void(int64_t)>&) {};
  EXPECT_THAT([&] { run({.seconds = 0}); }, ThrowsMessage<Error>(HasSubstr("decode gives a wrong result")));
  EXPECT_TRUE(store.records().empty());
}

TEST_F(Tuner, BatchInvarianceLeavesNothingToTuneAndIsNeverStored) {
  settings.schedule.batch_invariant = true;
  EXPECT_REFUSED(run({}), "nothing to tune", "'batch_invariant'");
  settings.schedule.batch_invariant = false;
  EXPECT_THAT(run({.seconds = 0}).schedule, Not(HasSubstr("batch_invariant")));
}

TEST_F(Tuner, MistakesAreRefusedBeforeAnythingIsStored) {
  EXPECT_REFUSED(run({.seconds = -1}), "the tuning budget is -1 seconds");
  inputs.insert({"kv_lengths", Tensor::of(DType::I32, {1}, {4097})});
  EXPECT_REFUSED(run({}), "'kv_lengths' has 4097");
  EXPECT_TRUE(store.records().empty());
}

TEST_F(Tuner, AKernelCanTuneOnFirstUse) {
  settings.tune_seconds = 0.01;
  const Tensors outputs = Kernel(variant, {}, settings)(inputs);
  EXPECT_EQ(store.records().size(), 1);
  for (const OutputCheck& check : check_outputs(problem, inputs, outputs)) {
    EXPECT_TRUE(check.passed()) << to_string(check);
  }
}

}  // namespace
}  // namespace attnc
