#pragma once

#include <functional>
#include <string_view>

#include "attnc/dsl/tensor.h"
#include "attnc/io/reader.h"

namespace attnc {

/// Parses the safetensors format: a length, a JSON header of that length, then the tensors back to back.
/// The whole header is checked before any tensor is allocated.
Tensors parse_safetensors(Reader& reader);

/// Hands the bytes of a safetensors file to `write`, piece by piece.
void serialize_safetensors(const Tensors& tensors, const std::function<void(std::string_view)>& write);

}  // namespace attnc
