#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "attnc/dsl/error.h"
#include "attnc/runtime/tuning_record.h"

namespace attnc {

/// The text is no tuning file of any version.
class DamagedTuningFile : public UserError {
 public:
  using UserError::UserError;
};

/// The records as a tuning file, which docs/cache.md describes.
std::string print_tuning_json(const std::vector<TuningRecord>& records);

/// Checks and reads a whole tuning file, which messages call `name`.
///
/// Throws DamagedTuningFile, or a plain UserError for a version newer than this one.
std::vector<TuningRecord> parse_tuning_json(std::string_view text, std::string_view name);

}  // namespace attnc
