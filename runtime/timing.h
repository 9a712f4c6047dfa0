#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

#include "attnc/dsl/tensor.h"

#pragma GCC visibility push(default)

namespace attnc {

class Stopwatch {
 public:
  /// The time since construction.
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

/// Makes `count` calls of `run`, and gives the seconds that one takes.
using Meter = std::function<double(const std::function<void()>& run, int64_t count)>;

/// On the host, the wall clock. On a GPU, a cuda::ColdClock's median, for calls on the default stream.
Meter meter_for(Device device);

/// Times one callable. Calls that are too short to time alone are timed in batches.
class Timer {
 public:
  /// Calls `run` once to warm it up, which takes in any compilation.
  explicit Timer(std::function<void()> run, Meter meter = meter_for({}));

  /// The seconds per call, over a batch of at least a millisecond.
  double sample();

 private:
  std::function<void()> run_;
  Meter meter_;
  int64_t batch_ = 1;
};

/// Requires at least one value.
double median(std::vector<double> values);

/// The median of `times` over `rival`, round by round. `rival` may have run more rounds.
double median_ratio(const std::vector<double>& times, const std::vector<double>& rival);

/// Whether `times` beat `rival` by more than noise, where both were taken in the same rounds: by 3% in the
/// median round, and in at least three rounds of four.
bool is_clearly_faster(const std::vector<double>& times, const std::vector<double>& rival);

/// The median seconds per call of each of `runs`, over about `seconds` in all and at least `min_rounds`
/// rounds. A round times each of them once, so that a machine whose speed drifts treats them alike.
std::vector<double> time_in_turn(const std::vector<std::function<void()>>& runs, double seconds = 1,
                                 int min_rounds = 5, Device device = {});

}  // namespace attnc

#pragma GCC visibility pop
