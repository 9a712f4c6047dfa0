#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#pragma GCC visibility push(default)

namespace attnc {

/// What a tuning result holds for: one algorithm, on one kind of device, over one range of shapes.
struct TuningKey {
  std::string algorithm;                       ///< A hash.
  std::string device;                          ///< The model's name.
  std::map<std::string, std::int64_t> bucket;  ///< Each run-time dimension's upper bound, a power of two.

  auto operator<=>(const TuningKey&) const = default;
};

struct TuningTrial {
  std::string schedule;
  double seconds = 0;

  bool operator==(const TuningTrial&) const = default;
};

/// The schedule that won a search, with the evidence.
struct TuningRecord {
  TuningKey key;
  std::string spec;       ///< The spec's name, for people.
  std::string signature;  ///< Its types and dimensions, for people.
  std::string schedule;   ///< As in "lanes=width splits=8".
  double seconds = 0;
  double estimated_seconds = 0;  ///< The time that the untuned choice took.
  std::vector<TuningTrial> trials;

  bool operator==(const TuningRecord&) const = default;
};

/// Why calls on this machine would not use a record, with the target "cpu" or "cuda" and the usual number of
/// threads. Empty if they would.
std::string why_unused_here(const TuningRecord& record);

}  // namespace attnc

#pragma GCC visibility pop
