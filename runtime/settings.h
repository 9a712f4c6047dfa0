#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "attnc/dsl/schedule.h"

#pragma GCC visibility push(default)

namespace attnc {

class TuningStore;

/// Calls `body` once with each index in [0, count), on any threads, and returns when all calls have.
using ParallelFor = std::function<void(int64_t count, const std::function<void(int64_t)>& body)>;

/// How a kernel is compiled and run. Nothing here changes what it computes.
struct Settings {
  /// Pinned choices. They win over tuned ones, which win over the spec's own and over estimates.
  Schedule schedule;
  /// "cpu" for this processor's best instruction set, "cuda" for the GPU at hand, or named ones, as in
  /// "cpu:avx2" and "cuda:sm_80". "auto" is "cuda" if there is a GPU, and otherwise "cpu".
  std::string target = "cpu";
  /// The most threads to use. 0 takes OpenMP's setting at the time of each call.
  int threads = 0;
  /// The host's thread pool, in place of OpenMP.
  ParallelFor parallel_for;
  /// If positive, the first call in a shape bucket that has no tuned schedule tunes for about this long.
  double tune_seconds = 0;
  /// Where tuned schedules are looked up and kept. Null means the store in the cache folder.
  TuningStore* tuning = nullptr;
  /// Called often while tuning, on the thread that tunes. If it throws, the search ends and stores nothing.
  std::function<void()> check_interrupt;
};

}  // namespace attnc

#pragma GCC visibility pop
