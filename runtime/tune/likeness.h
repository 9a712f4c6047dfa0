#pragma once

#include <optional>
#include <string>

#include "attnc/runtime/settings.h"
#include "attnc/runtime/target.h"
#include "attnc/runtime/tuning_record.h"

/// How near a tuning result is to another device or to other sizes. docs/tuning.md has the rules.
namespace attnc {

/// TuningKey::device for calls with these settings. A CPU's has the number of threads that they use.
std::string device_of(const Target& target, const Settings& settings);

/// Why a schedule that is best on the device `tuned_on` says little about the device `here`. Empty if the two
/// are alike. With `any_card`, a GPU needs only the same architecture.
std::string why_unlike(const std::string& tuned_on, const std::string& here, bool any_card = false);

/// The doublings and halvings that lead from one key's bucket to the other's. Nothing if they are for
/// different algorithms.
std::optional<int> buckets_between(const TuningKey& a, const TuningKey& b);

/// Empty if the record's schedule can be read.
std::string why_unreadable(const TuningRecord& record);

}  // namespace attnc
