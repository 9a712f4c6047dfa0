#pragma once

#include "attnc/dsl/tensor.h"
#include "attnc/io/reader.h"
#include "attnc/io/safetensors.h"

namespace attnc {

/// Parses a zip archive of .npy arrays, stored or deflated, as numpy.savez writes.
Tensors parse_npz(Reader& reader, StoredAs* stored_as = nullptr);

/// The bytes of such an archive, with no compression.
std::string serialize_npz(const Tensors& tensors);

}  // namespace attnc
