#include "attnc/runtime/planner.h"

#include <gmock/gmock.h>

#include <set>

#include "attnc/runtime/kernel.h"
#include "support/calls.h"
#include "support/scratch_folder.h"

namespace attnc {
namespace {

using namespace testing;
using ::testing::HasSubstr;

std::string hash_of(std::string_view spec, Options options = {}, decltype(Config::inputs) inputs = {}) {
  const Problem problem = Problem::example(specs::find(spec), {std::move(options), std::move(inputs)});
  return Planner(problem, {}).key().algorithm;
}

// Users' tuning files hold these. A change to a spec's text, or to how definitions print, would orphan them.
TEST(TuningKey, TheHashesOfShippedSpecsNeverChange) {
  EXPECT_EQ(hash_of("sdpa"), "0e591a8c18269968");
  EXPECT_EQ(hash_of("sdpa", {{"causal", true}, {"kv_heads", 2}, {"dtype", "bf16"}}, {{"bias", {}}}),
            "1efffe5a3d6a198d");
  EXPECT_EQ(hash_of("decode", {{"softcap", 30}, {"window_left", 128}}, {{"kv_lengths", {}}, {"sinks", {}}}),
            "b92be370b9d0a86d");
  EXPECT_EQ(hash_of("varlen", {{"causal", true}}, {{"alibi_slopes", {}}}), "a25989ceadcf4d4f");
  EXPECT_EQ(hash_of("paged", {{"dtype", "f16"}}, {{"k_pages", {DType::I8}}, {"v_pages", {DType::F8}}}),
            "141ec37b14fcfb20");
  EXPECT_EQ(hash_of("merge"), "dcca2932eabd5865");
}

TEST(TuningKey, TheHashFollowsTheMathsTypesAndCompileTimeDimensions) {
  const Options changes[] = {{},
                             {{"causal", true}},
                             {{"softcap", 30}},
                             {{"dtype", "f16"}},
                             {{"heads", 4}},
                             {{"kv_heads", 4}},
                             {{"value_dim", 32}},
                             {{"page_size", 32}}};
  std::set<std::string> hashes;
  for (const Options& change : changes) hashes.insert(hash_of("paged", change));
  EXPECT_EQ(hashes.size(), std::size(changes));
}

TEST(TuningKey, TheHashIgnoresRunTimeValuesAndIndexTypes) {
  EXPECT_EQ(hash_of("paged", {{"batch", 1}, {"q_len", 7}, {"kv_len", 9}, {"scale", 2}},
                    {{"page_table", {DType::I64}}}),
            hash_of("paged"));
}

TEST(TuningKey, ABucketRoundsEachRunTimeDimensionUpToAPowerOfTwo) {
  const TuningKey key =
      Planner(small_problem("sdpa", {{"batch", 0}, {"q_len", 64}, {"kv_len", 65}}), {}).key();
  EXPECT_EQ(key.bucket, (std::map<std::string, int64_t>{{"batch", 1}, {"kv_len", 128}, {"q_len", 64}}));
}

class Tuned : public ::testing::Test {
 protected:
  void remember(const std::string& schedule) {
    store.put(
        {.key = Planner(problem, settings).key(), .spec = "decode", .schedule = schedule, .seconds = 1});
  }

  /// The size of the workspace tells split counts apart.
  size_t workspace_with(const Schedule& pins) const {
    return Kernel(variant, {}, {.schedule = pins, .tuning = settings.tuning}).workspace_size(inputs);
  }

  const Variant& variant = specs::find("decode");
  const Problem problem = small_problem("decode", {{"kv_len", 1000}});
  const Tensors inputs = sample_inputs(problem, Sampling::Full);
  const ScratchFolder folder;
  TuningStore store{folder / "tuning.json"};
  Settings settings{.tuning = &store};
};

TEST_F(Tuned, ScheduleIsShownAsTunedInItsOwnBucketAndNearOnes) {
  EXPECT_EQ(Planner(problem, settings).plan().origin, "estimated");
  remember("splits=37");
  const Plan plan = Planner(small_problem("decode", {{"kv_len", 513}}), settings).plan();
  EXPECT_EQ(plan.origin, "tuned");
  EXPECT_THAT(print_schedule(plan), HasSubstr("splits=37 (tuned)"));
  EXPECT_EQ(Planner(small_problem("decode", {{"kv_len", 1025}}), settings).plan().origin, "tuned");
  EXPECT_EQ(Planner(small_problem("decode", {{"kv_len", 4097}}), settings).plan().origin, "estimated");
  settings.target = "cpu:portable512";
  EXPECT_EQ(Planner(problem, settings).plan().origin, "estimated");
}

TEST_F(Tuned, ScheduleForFewRowsIsNotLentToMany) {
  const auto planner_for = [&](int64_t queries) {
    return Planner(small_problem("sdpa", {{"q_len", queries}, {"kv_len", 512}}), settings);
  };
  store.put({.key = planner_for(8).key(), .spec = "sdpa", .schedule = "lanes=width", .seconds = 1});
  EXPECT_EQ(planner_for(8).plan().origin, "tuned");
  EXPECT_EQ(planner_for(32).plan().origin, "estimated");
}

TEST_F(Tuned, ScheduleIsUsedUnasked) {
  const size_t pinned = workspace_with({.splits = 37});
  ASSERT_NE(workspace_with({}), pinned);
  remember("splits=37");
  EXPECT_EQ(workspace_with({}), pinned);
  EXPECT_TRUE(matches_reference("decode", {}, inputs, Kernel(variant, {}, settings)(inputs)));
}

TEST_F(Tuned, ChoiceYieldsToAPin) {
  const size_t pinned = workspace_with({.splits = 3});
  remember("splits=37");
  EXPECT_EQ(workspace_with({.splits = 3}), pinned);

  remember("splits=37 tile_stream=16");
  settings.schedule.split_length = 100;
  const std::string shown = print_schedule(Planner(problem, settings).plan());
  EXPECT_THAT(shown, HasSubstr("split_length=100 (pinned)"));
  EXPECT_THAT(shown, HasSubstr("tile_stream=16 (tuned)"));
  EXPECT_THAT(shown, ::testing::Not(HasSubstr("splits=")));
}

TEST_F(Tuned, ScheduleIsIgnoredByABatchInvariantKernel) {
  settings.schedule.batch_invariant = true;
  const Schedule before = Planner(problem, settings).plan().schedule();
  remember("splits=37 tile_stream=16");
  EXPECT_EQ(Planner(problem, settings).plan().schedule(), before);
}

TEST_F(Tuned, ScheduleThatCannotBeReadGivesAWarningAndAnEstimate) {
  remember("colour=blue");
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(Planner(problem, settings).plan().origin, "estimated");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("ignoring a tuned schedule"));
}

TEST_F(Tuned, OnFirstUseOnlyIfTheHostAsksAndOnlyOnce) {
  Kernel(variant, {}, settings)(inputs);
  EXPECT_THAT(store.records(), ::testing::IsEmpty());

  settings.tune_seconds = 0.01;
  EXPECT_TRUE(matches_reference("decode", {}, inputs, Kernel(variant, {}, settings)(inputs)));
  const std::vector<TuningRecord> records = store.records();
  ASSERT_EQ(records.size(), 1);
  EXPECT_EQ(records[0].key, Planner(problem, settings).key());
  Kernel(variant, {}, settings)(inputs);
  EXPECT_EQ(store.records(), records);
}

TEST_F(Tuned, OnFirstUseEvenIfThePoolStartsAnotherCallMeanwhile) {
  const Tensors others = small_inputs("decode", {{"kv_len", 100}});
  std::optional<Kernel> kernel;
  bool has_stolen = false;
  settings.threads = 2;
  settings.tune_seconds = 0.01;
  settings.parallel_for = [&](int64_t count, const std::function<void(int64_t)>& body) {
    if (!std::exchange(has_stolen, true)) (*kernel)(others);
    for (int64_t index = 0; index < count; ++index) body(index);
  };
  kernel.emplace(variant, Options{}, settings).prepare(inputs);
  EXPECT_EQ(store.records().size(), 2);
}

}  // namespace
}  // namespace attnc
