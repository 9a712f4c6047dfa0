#pragma once

#include "attnc/codegen/tile/ir.h"

/// The tile IR as text. Nothing is left out, so kernels that print alike are alike.
namespace attnc {

/// `details` are further lines for its head, from a target that knows more of it.
std::string to_string(const TileKernel& kernel, std::string_view details = {});
/// The workspace's buffers, a line each.
std::string print_workspace(const Program& program);
std::string to_string(const Program& program);

/// A statement that writes, in brief, as in "s(j, row): dot over d".
std::string summary(const Statement& statement);

}  // namespace attnc
