#pragma once

#include "attnc/codegen/tile/ir.h"

/// Reads of quantised rows, whose elements share bytes or scales.
namespace attnc::cpu {

/// The most lanes that any vector has.
constexpr int64_t kMostLanes = 16;

/// `root`, with each run of 4-bit numbers along `lanes` as one load.
Expr load_nibbles(const Expr& root, const Expr& lanes, const Program& program);

/// Whether `e` follows `lanes` only in runs that hold whole vectors, as the scale of a block of elements
/// does.
bool is_uniform(const Expr& e, const Expr& lanes);

}  // namespace attnc::cpu
