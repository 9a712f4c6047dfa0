#pragma once

#include "attnc/codegen/cost.h"
#include "attnc/codegen/plan.h"
#include "attnc/runtime/executable.h"
#include "attnc/runtime/problem.h"
#include "attnc/runtime/settings.h"
#include "attnc/runtime/target.h"
#include "attnc/runtime/tuning_store.h"

#pragma GCC visibility push(default)

namespace attnc {

/// The name of the entry point in the JIT's source.
inline constexpr std::string_view kJitEntry = "kernel";

/// The upper bound of a dimension's shape bucket.
int64_t bucket_of(double extent);

/// The sizes that stand for a bucket.
Symbols sizes_of(const TuningKey& key);

/// Decides how a problem is computed, for every problem in its shape bucket alike.
class Planner {
 public:
  Planner(const Problem& problem, const Settings& settings);

  /// What this problem's tuning result is filed under.
  const TuningKey& key() const { return key_; }
  /// The problem in a line, for people: the type, options and compile-time dimensions.
  const std::string& signature() const { return signature_; }
  const Target& target() const { return target_; }

  /// The pinned choices, then the tuned ones if the store has any, then the spec's, then estimates.
  Plan plan() const;

  /// The plan for this algorithm at other sizes, or with other choices.
  Plan plan(const Symbols& sizes, Choices choices) const;
  /// The pins, and the tuned schedule for a key. If the store has none, that of a like device or a near
  /// bucket is borrowed. A stored schedule that cannot be read gives a warning.
  Choices choices(const TuningKey& key) const;
  /// The tuned part of that, which may be empty.
  Schedule tuned(const TuningKey& key) const;
  /// Whether this very bucket has a result, from this device or a like one.
  bool is_tuned() const;
  TuningStore& store() const;

  /// Distinct whole schedules that respect the pins. The estimated one comes first, then other split counts,
  /// then other tiles and lanes, the likeliest first.
  std::vector<Schedule> candidates() const;

  /// The schedules that differ from `schedule` in their split count alone.
  std::vector<Schedule> resplit(const Schedule& schedule) const;

  /// For each heavy stage but the main one, the changes that are worth timing and that no pin overrides.
  std::vector<std::vector<Schedule>> changes_of_other_stages() const;

  /// What a plan costs for this problem.
  Cost cost(const Plan& plan) const;

  /// The source that the JIT compiles for a plan. The split count is left to the call.
  std::string source(const Plan& plan) const;
  /// Compiles that source, or takes it from the kernel cache.
  std::unique_ptr<const Executable> compile(const Plan& plan) const;

 private:
  Pipeline pipeline_for(const Symbols& sizes, const Choices& choices) const;
  std::vector<TuningRecord> usable_records(const TuningKey& key) const;

  Settings settings_;
  Target target_;
  Symbols symbols_;
  Algorithm bound_;
  /// The stages where every run-time dimension is small.
  Pipeline pipeline_;
  Strides strides_;
  Machine machine_;
  TuningKey key_;
  std::string signature_;
};

}  // namespace attnc

#pragma GCC visibility pop
