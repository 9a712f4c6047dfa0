#pragma once

#include <string>
#include <string_view>

namespace attnc {

/// The SHA-256 of `bytes`, as 64 lower-case hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace attnc
