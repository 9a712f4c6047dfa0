#pragma once

#include "attnc/runtime/check.h"

/// Checks gradients by directional finite differences of the spec's own algorithm, in which differentiation
/// has no part.
namespace attnc {

/// Whether an algorithm computes both passes, so that its gradients follow from its inputs alone.
bool has_slopes(const Algorithm& algorithm);

/// Compares `found`, which is what a kernel gave for `gradient`, with the slopes along a few random
/// directions. It evaluates the outputs only where their own gradients are not zero.
OutputCheck check_slopes(const Problem& problem, const Tensors& inputs, const FuncDecl& gradient,
                         const Tensor& found, double tolerance);

/// Zeroes all but a few rows of the outputs' gradients, so that those checks cost about `share` of a whole
/// step.
void keep_few_rows(const Problem& problem, const Tensors& inputs, double share);

}  // namespace attnc
