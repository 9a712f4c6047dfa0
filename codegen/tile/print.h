#pragma once

#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// One assignment on one line, as in "s(x, j) = dot(d: q(x, d) * k(j, d))".
std::string to_string(const Assign& assign);
std::string to_string(const Program& program);

/// A statement in brief, as in "s(j, row) = dot over d".
std::string summary(const Assign& assign);

}  // namespace attnc
