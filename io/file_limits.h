#pragma once

// The limits on tensor files. docs/files.md states them to users.

#include <cstdint>

namespace attnc {

inline constexpr uint64_t kMaxTensorsInFile = 4096;
inline constexpr uint64_t kMaxSafetensorsHeaderBytes = uint64_t{16} << 20;
inline constexpr uint64_t kMaxNpyHeaderBytes = uint64_t{64} << 10;
/// What the compressed members of one .npz file may unpack to, together.
inline constexpr uint64_t kMaxInflatedBytes = uint64_t{4} << 30;
/// A pipe announces no size, so all of it is held in memory before it is parsed.
inline constexpr uint64_t kMaxPipedBytes = uint64_t{1} << 30;

}  // namespace attnc
