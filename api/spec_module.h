#pragma once

#include <filesystem>

#include "attnc/dsl/spec.h"

namespace attnc {

/// Compiles and loads a spec's C++ file. What the language refuses there is reported with its line.
Variant compile_variant(const std::filesystem::path& path);

}  // namespace attnc
