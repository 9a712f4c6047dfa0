// The part of Planner that finds a problem's tuning result, or else the nearest that suits it.

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "attnc/codegen/schedule/estimate.h"
#include "attnc/dsl/error.h"
#include "attnc/io/messages.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/tune/likeness.h"

namespace attnc {
namespace {

constexpr int kFarthestBucket = 2;

/// The records that may serve `key`: the nearest buckets first, then its own device, then the larger sizes.
std::vector<TuningRecord> records_near(const TuningKey& key, TuningStore& store) {
  std::vector<TuningRecord> near = store.records(key.algorithm);
  std::erase_if(near, [&](const TuningRecord& record) {
    return buckets_between(record.key, key).value_or(INT32_MAX) > kFarthestBucket ||
           (record.key.device != key.device && !why_unlike(record.key.device, key.device).empty());
  });
  std::ranges::sort(near, {}, [&](const TuningRecord& record) {
    return std::tuple(*buckets_between(record.key, key), record.key.device != key.device,
                      record.key.bucket < key.bucket, record.key);
  });
  return near;
}

/// What a schedule that won in one bucket is worth in another, given the estimates for both.
Schedule carried_over(Schedule won, const Schedule& there, const Schedule& here) {
  // Tiles for a few rows are no guide to those for many.
  if (there.lanes != here.lanes || there.tile_rows != here.tile_rows) return {};
  // Where there are fewer tasks, a count that was enough would leave cores idle.
  if (here.splits > there.splits && won.splits < here.splits) won.splits.reset();
  return won;
}

std::string describe_source(const TuningKey& source, const TuningKey& key) {
  std::string text;
  if (source.bucket != key.bucket) {
    text = "the nearest bucket, up to";
    for (const auto& [dim, bound] : source.bucket) text += fmt::format(" {}={}", dim, bound);
  }
  if (source.device != key.device)
    text += fmt::format("{}a like device, {}", text.empty() ? "" : ", on ", printable(source.device));
  return text;
}

}  // namespace

/// Sizes that won with roles are no guide to a kernel without them, nor the other way round.
std::vector<TuningRecord> Planner::usable_records(const TuningKey& key) const {
  std::vector<TuningRecord> near = records_near(key, store());
  if (near.empty() || target_.arch() == nullptr || (kEstimatesRoles && !settings_.schedule.copies))
    return near;
  const auto has_roles = [](std::string_view text) { return text.find("copies=bulk") != std::string::npos; };
  const bool wanted = has_roles(to_string(plan(sizes_of(key), {settings_.schedule}).schedule()));
  std::erase_if(near, [&](const TuningRecord& record) { return has_roles(record.schedule) != wanted; });
  return near;
}

Choices Planner::choices(const TuningKey& key) const {
  const auto estimate = [&](const TuningKey& at) {
    return plan(sizes_of(at), {settings_.schedule}).schedule();
  };
  for (const TuningRecord& record : usable_records(key)) {
    Schedule won;
    try {
      won = Schedule::parse(record.schedule);
    } catch (const UserError& error) {
      warn(fmt::format("ignoring a tuned schedule in {}: {}", store().path().string(), error.what()));
      continue;
    }
    // These cost accuracy or repeatability, so they hold only while they are pinned.
    won.deterministic = won.fp8_weights = std::nullopt;
    if (record.key.bucket != key.bucket) won = carried_over(won, estimate(record.key), estimate(key));
    if (won != Schedule{}) return {settings_.schedule, won, describe_source(record.key, key)};
  }
  return {settings_.schedule};
}

Schedule Planner::tuned(const TuningKey& key) const { return choices(key).tuned; }

bool Planner::is_tuned() const {
  const std::vector<TuningRecord> near = usable_records(key_);
  return !near.empty() && near[0].key.bucket == key_.bucket;
}

}  // namespace attnc
