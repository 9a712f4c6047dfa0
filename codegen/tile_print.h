#pragma once

#include "attnc/codegen/tile.h"

namespace attnc {

/// One assignment on one line, as in "s(x, j) = dot(d: q(x, d) * k(j, d))".
std::string to_string(const Assign& assign);
std::string to_string(const Program& program);

}  // namespace attnc
