#pragma once

#include "attnc/codegen/emit/prelude.h"

namespace attnc {

/// The helpers for code that runs on the host: those of a target's `files`, and those that all targets share.
///
/// The files may use the scalar arithmetic, and must have the pieces `allocate` and `release`.
std::vector<Piece> host_pieces(std::span<const std::string_view> files, const Words& facts);

}  // namespace attnc
