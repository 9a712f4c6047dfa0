#include "attnc/runtime/tuner.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "attnc/dsl/error.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/timing.h"
#include "attnc/runtime/tune/test_bed.h"

namespace attnc {
namespace {

struct Trial {
  Schedule schedule;
  Timer timer;
  /// Seconds per call, in each round of its latest race.
  std::vector<double> times;
  /// Its time over the estimate's in the same rounds, which stays true while the machine's speed drifts.
  double ratio = 1;

  double fastest() const { return std::ranges::min(times); }
};

/// Races schedules against the estimated one, which runs in every round as the yardstick.
///
/// Each deadline is a fraction of the budget.
class Search {
 public:
  Search(TestBed& bed, const Schedule& estimated, const TuneOptions& how, const Stopwatch& watch)
      : bed_(bed), how_(how), watch_(watch) {
    Trial& trial = admit(estimated);
    trial.times = {trial.timer.sample()};
  }

  /// Says how many schedules the search may come to in all, and reports the estimate as the first.
  void announce(size_t total) {
    total_ = total;
    report(trials_[0], 1);
  }

  /// Times the new schedules among `schedules`, in short heats, for as long as the deadline allows.
  void try_each(std::vector<Schedule> schedules, double deadline) {
    std::vector<Trial*> heat;
    std::erase_if(schedules, [&](const Schedule& schedule) { return has_tried(schedule); });
    for (size_t n = 0; n < schedules.size(); ++n) {
      const Schedule& schedule = schedules[n];
      bed_.check_interrupt();
      // Each entrant runs in every round, and a new one warms up first.
      if (!can_afford((heat.size() + 2) * kHeatRounds + 1, deadline)) break;
      if (has_tried(schedule) || !bed_.accepts(schedule, std::span(schedules).subspan(n + 1))) continue;
      heat.push_back(&admit(schedule));
      if (heat.size() == kHeatSize) run_heat(std::exchange(heat, {}));
    }
    run_heat(heat);
  }

  /// Races the leaders for longer. Gives the fastest that clearly beats the estimate, or else the estimate.
  const Trial& decide(double deadline) {
    std::vector<Trial*> leaders;
    for (Trial& trial : trials_) {
      if (&trial != &estimate() && trial.ratio < kHopeless) leaders.push_back(&trial);
    }
    std::ranges::sort(leaders, {}, &Trial::ratio);
    leaders.resize(std::min(leaders.size(), kHeatSize));
    // Where calls are slow, fewer finalists get their rounds.
    while (leaders.size() > 1 && !can_afford((leaders.size() + 1) * kHeatRounds, deadline))
      leaders.pop_back();
    const Trial* winner = &estimate();
    for (const Trial* trial : race(leaders, kFinalRounds, deadline)) {
      if (trial->ratio < winner->ratio && is_clearly_faster(trial->times, estimate().times)) winner = trial;
    }
    return *winner;
  }

  /// A trial's time, at the speed that the machine had in the latest race.
  TuningTrial summary(const Trial& trial) const {
    Schedule schedule = trial.schedule;
    schedule.batch_invariant.reset();
    return {to_string(schedule), trial.ratio * median(estimate().times)};
  }

  const std::deque<Trial>& trials() const { return trials_; }
  const Trial& estimate() const { return trials_[0]; }
  /// The fastest so far, by however little.
  const Trial& leader() const { return *std::ranges::min_element(trials_, {}, &Trial::ratio); }

 private:
  static constexpr size_t kHeatSize = 4;
  static constexpr size_t kHeatRounds = 3;
  static constexpr size_t kFinalRounds = 21;
  /// A ratio of times beyond which noise no longer explains a loss.
  static constexpr double kHopeless = 1.25;

  bool has_tried(const Schedule& schedule) const {
    return std::ranges::find(trials_, schedule, &Trial::schedule) != trials_.end();
  }

  Trial& admit(const Schedule& schedule) {
    return trials_.emplace_back(Trial{schedule, bed_.timer_for(schedule)});
  }

  bool can_afford(size_t calls, double deadline) const {
    const double call = estimate().fastest();
    return how_.exhaustive || watch_.seconds() + static_cast<double>(calls) * call < deadline * how_.seconds;
  }

  void run_heat(const std::vector<Trial*>& heat) {
    if (heat.empty()) return;
    race(heat, how_.exhaustive ? 3 * kHeatRounds : kHeatRounds, kInfinity);
    for (size_t n = 0; n < heat.size(); ++n) report(*heat[n], trials_.size() - heat.size() + n + 1);
  }

  /// Times `runners` and the estimate in turn, for `rounds` rounds or until the deadline, but for kHeatRounds
  /// at least. Gives the runners that were not dropped.
  std::vector<Trial*> race(std::vector<Trial*> runners, size_t rounds, double deadline) {
    if (runners.empty()) return runners;
    Trial& yardstick = trials_[0];
    yardstick.times.clear();
    for (Trial* trial : runners) trial->times.clear();
    for (size_t round = 0; round < rounds && !runners.empty(); ++round) {
      if (round >= kHeatRounds && !can_afford(runners.size() + 1, deadline)) break;
      yardstick.times.push_back(yardstick.timer.sample());
      for (Trial* trial : runners) {
        bed_.check_interrupt();
        trial->times.push_back(trial->timer.sample());
        trial->ratio = median_ratio(trial->times, yardstick.times);
      }
      if (!how_.exhaustive) drop_losers(runners, round);
    }
    return runners;
  }

  /// Noise only ever adds time, so each is judged by its best round. One round alone must be far worse.
  void drop_losers(std::vector<Trial*>& runners, size_t round) const {
    double best = estimate().fastest();
    for (const Trial* trial : runners) best = std::min(best, trial->fastest());
    const double limit = best * kHopeless * (round == 0 ? 2 : 1);
    std::erase_if(runners, [&](const Trial* trial) { return trial->fastest() > limit; });
  }

  void report(const Trial& latest, size_t done) const {
    if (!how_.progress) return;
    how_.progress({.done = done,
                   .total = std::max(total_, trials_.size()),
                   .elapsed_seconds = watch_.seconds(),
                   .latest = summary(latest),
                   .best = summary(leader())});
  }

  TestBed& bed_;
  const TuneOptions& how_;
  const Stopwatch& watch_;
  /// The estimate comes first.
  std::deque<Trial> trials_;
  size_t total_ = 0;
};

Schedule without_split(Schedule schedule) {
  schedule.splits.reset();
  schedule.split_length.reset();
  schedule.split_total.reset();
  return schedule;
}

/// `schedule` with the split count of `model`, if the planner offers that.
Schedule split_like(const Schedule& model, const Schedule& schedule, const Planner& planner) {
  const std::vector<Schedule> offered = planner.resplit(schedule);
  const auto found = std::ranges::find(offered, model.splits, &Schedule::splits);
  return found == offered.end() ? schedule : *found;
}

using StageChanges = std::vector<std::vector<Schedule>>;

size_t count_of(const StageChanges& stages) {
  size_t count = 0;
  for (const std::vector<Schedule>& changes : stages) count += changes.size();
  return count;
}

/// Stages run one after another, so each is tuned on its own, in an equal share of the time from `start` to
/// `end`.
void try_other_stages(Search& search, const StageChanges& stages, double start, double end) {
  for (size_t n = 0; n < stages.size(); ++n) {
    std::vector<Schedule> schedules;
    for (const Schedule& change : stages[n]) schedules.push_back(change.over(search.leader().schedule));
    search.try_each(schedules,
                    start + (end - start) * static_cast<double>(n + 1) / static_cast<double>(stages.size()));
  }
}

const Trial& search_everything(Search& search, const Planner& planner,
                               const std::vector<Schedule>& candidates) {
  std::vector<Schedule> all = candidates;
  for (const Schedule& candidate : candidates) {
    for (const Schedule& other : planner.resplit(candidate)) {
      if (std::ranges::find(all, other) == all.end()) all.push_back(other);
    }
  }
  const StageChanges others = planner.changes_of_other_stages();
  search.announce(all.size() + count_of(others));
  search.try_each(all, kInfinity);
  try_other_stages(search, others, 0, kInfinity);
  return search.decide(kInfinity);
}

/// Split counts go first because they compile nothing new and matter most. The budget's tail is for the
/// check.
const Trial& search_in_stages(Search& search, const Planner& planner,
                              const std::vector<Schedule>& candidates) {
  const Schedule& estimated = candidates[0];
  std::vector<Schedule> splits;
  std::vector<Schedule> tilings;
  for (const Schedule& candidate : candidates) {
    (without_split(candidate) == without_split(estimated) ? splits : tilings).push_back(candidate);
  }
  const StageChanges others = planner.changes_of_other_stages();
  const double main_share = others.empty() ? 1 : 0.6;
  search.announce(candidates.size() + count_of(others));
  search.try_each(splits, 0.25 * main_share);
  if (const Schedule& best = search.decide(0.3 * main_share).schedule; best != estimated) {
    for (Schedule& tiling : tilings) tiling = split_like(best, tiling, planner);
  }
  search.try_each(tilings, 0.7 * main_share);
  // Other tiles make another number of tasks, which may want another split count.
  search.try_each(planner.resplit(search.leader().schedule), 0.75 * main_share);
  try_other_stages(search, others, 0.75 * main_share, 0.75);
  return search.decide(0.9);
}

}  // namespace

TuningRecord tune(const Variant& variant, const Options& options, const Tensors& inputs,
                  const Settings& settings, const TuneOptions& how) {
  const Stopwatch watch;
  if (settings.schedule.batch_invariant.value_or(false)) {
    refuse("there is nothing to tune: 'batch_invariant' fixes the schedule, so that no batch can affect it");
  }
  if (!(how.seconds >= 0)) refuse("the tuning budget is {} seconds, but it must be 0 or more", how.seconds);
  const Problem problem = Problem::of(variant, options, inputs, {}, settings.schedule);
  const Planner planner(problem, settings);
  const std::vector<Schedule> candidates = planner.candidates();

  require_runnable(planner.target());
  TestBed bed(variant, options, problem, inputs, settings, planner.target().device);
  Search search(bed, candidates.at(0), how, watch);
  const Trial& winner = (how.exhaustive ? search_everything : search_in_stages)(search, planner, candidates);
  bed.verify(winner.schedule);

  const TuningTrial won = search.summary(winner);
  TuningRecord record{.key = planner.key(),
                      .spec = variant.name,
                      .signature = planner.signature(),
                      .schedule = won.schedule,
                      .seconds = won.seconds,
                      .estimated_seconds = search.summary(search.estimate()).seconds};
  for (const Trial& trial : search.trials()) record.trials.push_back(search.summary(trial));
  if (how.store) (settings.tuning != nullptr ? *settings.tuning : default_tuning_store()).put(record);
  return record;
}

}  // namespace attnc
