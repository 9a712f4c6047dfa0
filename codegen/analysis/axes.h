#pragma once

#include "attnc/codegen/analysis/bounds.h"

/// What the extents of axes say about cost. All of it holds both before binding and after.
namespace attnc {

/// Whether an axis has an extent that is known at compile time.
bool is_short(const Expr& axis, const Algorithm& algorithm);

/// Those of `axes` that are not short.
Exprs long_axes(Exprs axes, const Algorithm& algorithm);

/// Whether an axis's extent reads a tensor or uses another axis.
bool is_ragged(const Expr& axis);

/// Whether a func holds a gradient's rows, with a first index `query / size` that picks a slab of them.
bool is_in_slabs(const FuncDecl& func);

/// What limits() gives, where compile-time dimensions may still be symbols.
Interval limits_before_binding(const Expr& e, const Algorithm& algorithm);

/// The extent that a tensor needs to have room for every position of `axis`.
Expr room_for(const Expr& axis, const Algorithm& algorithm);

/// The shape of an input or a func.
const Exprs& shape_of(std::string_view tensor, const Algorithm& algorithm);

/// A func to hold `value` at each position of `axes`. It is laid out like `model` as far as their axes agree,
/// so the statistics of packed rows are packed too.
FuncDecl func_over(std::string name, const Exprs& axes, const Expr& value, const FuncDecl& model,
                   const Algorithm& algorithm);

}  // namespace attnc
