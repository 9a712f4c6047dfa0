#pragma once

#include <string_view>

#include "attnc/dsl/tensor.h"
#include "attnc/io/reader.h"

namespace attnc {

inline constexpr std::string_view kNpySignature = "\x93NUMPY";

/// Parses one array in NumPy's format, versions 1 to 3, which must fill the rest of `reader`.
Tensor parse_npy(Reader& reader);

}  // namespace attnc
