#pragma once

#include <filesystem>
#include <string>

namespace attnc {

/// The bytes of a shared object made from a spec's file by the system's C++ compiler. They come from the
/// cache if the file, the headers that it includes, the compiler and attnc are all unchanged.
std::string compile_spec_file(const std::filesystem::path& path);

}  // namespace attnc
