#include "attnc/runtime/timing.h"

#include <algorithm>

#include "attnc/runtime/cuda/clock.h"

namespace attnc {

Meter meter_for(Device device) {
  if (!device.is_host()) {
    return [clock = cuda::ColdClock(device)](const std::function<void()>& run, int64_t count) {
      return median(clock.time(run, count));
    };
  }
  return [](const std::function<void()>& run, int64_t count) {
    const Stopwatch watch;
    for (int64_t call = 0; call < count; ++call) run();
    return watch.seconds() / static_cast<double>(count);
  };
}

Timer::Timer(std::function<void()> run, Meter meter) : run_(std::move(run)), meter_(std::move(meter)) {
  run_();
}

double Timer::sample() {
  // Long enough to hide the clock's cost and a thread's waking, and short enough to dodge most interruptions.
  constexpr double kBatchSeconds = 1e-3;
  for (;; batch_ *= 2) {
    const Stopwatch watch;
    const double seconds = meter_(run_, batch_);
    if (watch.seconds() >= kBatchSeconds) return seconds;
  }
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values.at(values.size() / 2) + values.at((values.size() - 1) / 2)) / 2;
}

double median_ratio(const std::vector<double>& times, const std::vector<double>& rival) {
  std::vector<double> ratios = times;
  for (size_t round = 0; round < times.size(); ++round) ratios[round] /= rival.at(round);
  return median(std::move(ratios));
}

bool is_clearly_faster(const std::vector<double>& times, const std::vector<double>& rival) {
  constexpr double kMargin = 0.03;
  size_t wins = 0;
  for (size_t round = 0; round < times.size(); ++round) wins += times[round] < rival.at(round) ? 1 : 0;
  return 4 * wins >= 3 * times.size() && median_ratio(times, rival) < 1 - kMargin;
}

std::vector<double> time_in_turn(const std::vector<std::function<void()>>& runs, double seconds,
                                 int min_rounds, Device device) {
  if (runs.empty()) return {};
  const Meter meter = meter_for(device);
  std::vector<Timer> timers;
  timers.reserve(runs.size());
  for (const std::function<void()>& run : runs) timers.emplace_back(run, meter);
  std::vector<std::vector<double>> times(runs.size());
  const Stopwatch watch;
  for (int round = 0; round < std::max(min_rounds, 1) || watch.seconds() < seconds; ++round) {
    for (size_t n = 0; n < timers.size(); ++n) times[n].push_back(timers[n].sample());
  }
  std::vector<double> medians(runs.size());
  std::ranges::transform(times, medians.begin(), median);
  return medians;
}

}  // namespace attnc
