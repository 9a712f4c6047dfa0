#pragma once

#include "attnc/codegen/tile/ir.h"

namespace attnc::cuda {

/// The neighbouring nibbles that one load gives the lanes of a dot. They must share their scale.
inline constexpr int64_t kNibbleBlock = 32;

/// An operand that is a tensor's small numbers, times scales.
struct Quantised {
  /// The bytes that hold the numbers.
  Expr read;
  /// The axis along which the numbers lie side by side.
  Expr along;
  /// Whether a byte holds two signed numbers, the even one in its low half.
  bool has_nibbles;
  /// It is the same all along that axis, except that nibbles may have one for each `along / kNibbleBlock`.
  Expr scale;
};

/// Takes apart a value over two axes, however it spells its nibbles. Nothing if it is of another kind.
std::optional<Quantised> as_quantised(const Expr& value, const Program& program);

}  // namespace attnc::cuda
