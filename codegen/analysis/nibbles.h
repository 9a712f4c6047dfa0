#pragma once

#include "attnc/codegen/tile/ir.h"

namespace attnc {

/// If the integer `e` is element `axis` of a row of 4-bit numbers, the read of the byte that holds it.
/// Element 2c is the low half of byte c, in two's complement. Undefined for anything else.
///
/// The answer comes from trying every byte, so the spelling does not matter.
Expr byte_of_nibble(const Expr& e, const Expr& axis, const Program& program);

}  // namespace attnc
