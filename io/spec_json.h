#pragma once

// A spec as JSON. docs/own-specs.md describes the format and its limits.

#include <string>
#include <string_view>
#include <vector>

#include "attnc/dsl/limits.h"
#include "attnc/dsl/spec.h"

#pragma GCC visibility push(default)

namespace attnc {

inline constexpr std::string_view kSpecFormat = "attnc-spec";
inline constexpr int kSpecVersion = 1;

inline constexpr size_t kMaxSpecBytes = size_t{4} << 20;

/// What a file holds. The gradients are those that were asked for when it was saved, if any.
struct SavedSpec {
  Variant variant;
  std::vector<std::string> grad;
  Pass pass = Pass::Both;
};

/// Saves what `variant` writes for `config`. Its switches and optional inputs become fixed. Dimensions,
/// numeric options, and the types that leave the maths as it is, stay open.
std::string spec_to_json(const Variant& variant, const Config& config = {});

/// Refuses text that is malformed or past a limit, or that says what the language cannot.
SavedSpec spec_from_json(std::string_view text);

}  // namespace attnc

#pragma GCC visibility pop
