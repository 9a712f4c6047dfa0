#pragma once

#include "attnc/dsl/spec.h"

namespace attnc::specs {

/// The keys of sequence `b` in a batch padded to `kv_len`: the first `kv_lengths[b]` if that optional input
/// is given, otherwise all of them.
Axis padded_keys(Spec& s, const Axis& b, const Expr& kv_len);

/// The positions of sequence `b` among `total` packed ones, which the input `offsets` divides up.
Axis packed_axis(Spec& s, const std::string& name, const std::string& offsets, const Axis& b,
                 const Expr& total);

}  // namespace attnc::specs
