#pragma once

#include <optional>

#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// Each buffer in the workspace starts on a line of a GPU's caches. A call asks for this much more than its
/// buffers take, so that the caller's memory may start anywhere.
inline constexpr int64_t kWorkspaceAlignment = 128;

/// The bytes of the workspace that one buffer has while it is in use.
struct Region {
  std::string buffer;
  /// It may use the `end` of earlier regions.
  Expr offset;
  /// A multiple of the alignment.
  Expr bytes;
  /// The symbol that stands for offset + bytes.
  Expr end;
};

struct WorkspaceLayout {
  std::vector<Region> regions;
  /// From the regions' ends.
  Expr bytes = 0;
  /// The first regions are those that start zeroed. They take this many bytes, which are cleared just before
  /// the kernel with the number `zeroed_before`.
  Expr zeroed_bytes = 0;
  std::optional<size_t> zeroed_before;
};

/// Places the buffers that the kernels touch, given those of each kernel in turn.
///
/// A buffer lives from the first kernel that touches it to the last, and buffers that never live together
/// share space. The layout is right for all sizes, and tight when the dimensions are all alike and large.
WorkspaceLayout lay_out_workspace(const Program& program, const std::vector<NameSet>& uses);

}  // namespace attnc
