#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "attnc/dsl/tensor.h"
#include "attnc/io/reader.h"

#pragma GCC visibility push(default)

namespace attnc {

using Metadata = std::map<std::string, std::string>;
/// The file's own type, such as "uint8", for each tensor whose integers are read as a wider type.
using StoredAs = std::map<std::string, std::string>;

/// Parses the safetensors format: a length, a JSON header of that length, then the tensors back to back.
/// The whole header is checked before any tensor is allocated.
Tensors parse_safetensors(Reader& reader, Metadata* metadata = nullptr, StoredAs* stored_as = nullptr);

/// Hands the bytes of a safetensors file to `write`, piece by piece.
void serialize_safetensors(const Tensors& tensors, const std::function<void(std::string_view)>& write,
                           const Metadata& metadata = {});

}  // namespace attnc

#pragma GCC visibility pop
