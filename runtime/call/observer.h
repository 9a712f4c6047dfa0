#pragma once

#include "attnc/runtime/problem.h"
#include "attnc/runtime/tuning_record.h"

namespace attnc {

/// A kernel's first call in a shape bucket.
struct FirstCall {
  const Variant& variant;
  const Config& config;
  const Problem& problem;
  const TuningKey& key;
};

/// Hears of each. The library sets it when it is loaded: recording a call needs the catalogue, which this
/// layer cannot see.
inline void (*first_call_observer)(const FirstCall&) = nullptr;

}  // namespace attnc
