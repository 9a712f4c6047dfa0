#pragma once

#include <cstddef>
#include <functional>

#include "attnc/dsl/spec.h"
#include "attnc/runtime/settings.h"
#include "attnc/runtime/tuning_record.h"

#pragma GCC visibility push(default)

namespace attnc {

/// Where a search stands, each time that it has timed a new candidate.
struct TuneProgress {
  size_t done = 0;
  /// How many candidates the search knows of. The budget may end it sooner.
  size_t total = 0;
  double elapsed_seconds = 0;
  TuningTrial latest;
  TuningTrial best;
};

struct TuneOptions {
  /// The budget, compilation included. The estimated schedule is timed and checked however small it is.
  double seconds = 10;
  /// Times every tiling at every split count, with no budget, and drops none early.
  bool exhaustive = false;
  /// Whether the result goes into the tuning store.
  bool store = true;
  std::function<void(const TuneProgress&)> progress;
};

/// Finds the fastest schedule for calls like this one, among those that respect `settings.schedule`.
///
/// Trials run on copies of `inputs`. The record lists them with the estimated schedule first. Refuses a
/// `batch_invariant` schedule, which leaves nothing to tune. A winner that disagrees with the reference is an
/// Error, and is not stored.
TuningRecord tune(const Variant& variant, const Options& options, const Tensors& inputs,
                  const Settings& settings, const TuneOptions& how = {});

}  // namespace attnc

#pragma GCC visibility pop
