#pragma once

#include "attnc/dsl/spec.h"

/// Variants that attnc does not ship, written in the public language alone.
namespace attnc::testing {

/// Every one has example dimensions that are small and fill no tile evenly.
const std::vector<Variant>& user_variants();
const Variant& user_variant(std::string_view name);

}  // namespace attnc::testing
