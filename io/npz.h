#pragma once

#include "attnc/dsl/tensor.h"
#include "attnc/io/reader.h"

namespace attnc {

/// Parses a zip archive of .npy arrays, stored or deflated, as numpy.savez writes.
Tensors parse_npz(Reader& reader);

}  // namespace attnc
