#pragma once

#include <filesystem>

namespace attnc {

/// Makes `folder` and its missing parents with mode 0700. Those that exist keep their modes.
void make_private_folder(const std::filesystem::path& folder);

/// Throws an Error if another user owns `folder` or can write to it. One that is absent passes.
void require_trusted(const std::filesystem::path& folder);

}  // namespace attnc
