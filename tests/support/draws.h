#pragma once

#include <fmt/core.h>

#include <cstdlib>
#include <random>

#include "support/kernels.h"

/// What the property tests share. Draw n has the seed --gtest_random_seed + n, and ATTNC_TEST_DRAWS, if it is
/// set, says how many draws to make.
namespace attnc::testing {

/// The standard's engines give the same bits everywhere, but its distributions do not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t count) { return static_cast<int64_t>(engine_() % count); }
  bool one_in(int64_t count) { return below(count) == 0; }
  template <typename T>
  T among(const std::vector<T>& values) {
    return values[below(std::ssize(values))];
  }
  int64_t number(const std::vector<int64_t>& values) { return among(values); }

 private:
  std::mt19937_64 engine_;
};

/// Most schedules pin the choices whose estimates vary with the shape, so that several shapes share one
/// kernel.
inline Schedule draw_schedule(Dice& dice) {
  Schedule schedule;
  if (dice.one_in(2)) schedule.tile_stream = dice.number({1, 2, 5, 16, 31, 64, 200});
  if (dice.one_in(3)) schedule.few_stream = dice.number({1, 3, 16, 50});
  if (dice.one_in(3)) schedule.tile_columns = dice.number({1, 7, 32});
  if (dice.one_in(2)) schedule.tile_tasks = dice.number({1, 2, 3, 8});
  if (dice.one_in(6)) schedule.batch_invariant = true;
  if (dice.one_in(5)) return schedule;
  schedule.lanes = dice.among<Lanes>({Lanes::Rows, Lanes::Rows, Lanes::Width, Lanes::Width, Lanes::Mixed});
  schedule.tile_rows = dice.number({1, 3, 8, 17, 32, 48, 100});
  if (dice.one_in(4)) {
    schedule.split_length = dice.number({1, 7, 32, 100});
  } else {
    schedule.splits = dice.number({1, 1, 1, 2, 3, 8, 50});
  }
  return schedule;
}

inline Settings draw_settings(Dice& dice) {
  Settings settings{.schedule = draw_schedule(dice),
                    .target = dice.one_in(4) ? native_target() : dice.among(runnable_targets()),
                    .threads = dice.among<int>({2, 3, 5})};
  if (native_target() != "cuda") return settings;
  // There, each thread unrolls all the rows, and many of them take NVRTC a minute.
  if (settings.schedule.lanes == Lanes::Width)
    settings.schedule.tile_rows = std::min<int64_t>(*settings.schedule.tile_rows, 8);
  if (dice.one_in(2)) settings.schedule.warps = dice.number({1, 2, 4, 8});
  if (dice.one_in(3)) settings.schedule.few_warps = dice.number({1, 2, 4, 8});
  if (dice.one_in(2)) settings.schedule.stages = dice.number({1, 2, 3, 4});
  return settings;
}

/// Prints a draw before it runs, since a stray access leaves no chance later.
inline void announce(uint64_t seed, std::string_view draw, const Settings& settings) {
  fmt::print("seed {}: {} on {} with {} threads: {}\n", seed, draw, settings.target, settings.threads,
             to_string(settings.schedule));
  std::fflush(stdout);
}

inline void for_each_seed(int default_draws, void (*check)(uint64_t seed)) {
  const char* wanted = std::getenv("ATTNC_TEST_DRAWS");
  const int draws = wanted != nullptr ? std::stoi(wanted) : default_draws;
  for (int n = 0; n < draws; ++n) {
    const uint64_t seed = GTEST_FLAG_GET(random_seed) + n;
    SCOPED_TRACE(fmt::format("to repeat: ATTNC_TEST_DRAWS=1 and --gtest_random_seed={}", seed));
    // After a fault on a GPU, every later call fails too.
    ASSERT_NO_THROW(check(seed));
  }
}

}  // namespace attnc::testing
