#pragma once

#include "attnc/dsl/spec.h"

namespace attnc::specs {

/// Every variant that ships with attnc, in order of name.
const std::vector<Variant>& all();

/// Refuses an unknown name, offering the nearest.
const Variant& find(std::string_view name);

}  // namespace attnc::specs
