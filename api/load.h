#pragma once

#include <string>

#include "attnc/dsl/spec.h"

#pragma GCC visibility push(default)

namespace attnc {

/// The variant that a SPEC stands for: a name in the catalogue, a C++ file that ends with ATTNC_SPEC, or a
/// JSON file.
///
/// A C++ file is compiled, or found in the cache, and then runs in this process, so it must be trusted like
/// any program. A JSON file is only data.
Variant load_variant(const std::string& spec);

/// The variant in a JSON spec's text, with the gradients that it was saved with.
Variant variant_from_json(std::string_view text);

}  // namespace attnc

#pragma GCC visibility pop
