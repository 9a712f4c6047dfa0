#pragma once

#include <string>
#include <string_view>

#include "attnc/dsl/tensor.h"
#include "attnc/io/reader.h"

namespace attnc {

inline constexpr std::string_view kNpySignature = "\x93NUMPY";

/// Parses one array in NumPy's format, versions 1 to 3, which must fill the rest of `reader`. If its integers
/// are widened, `stored_as` gets the name of the file's own type.
Tensor parse_npy(Reader& reader, std::string* stored_as = nullptr);

/// The bytes of a .npy file. Refuses the types that NumPy lacks.
std::string serialize_npy(const Tensor& tensor);

}  // namespace attnc
