#pragma once

#include <map>

#include "attnc/dsl/algorithm.h"

namespace attnc::gradient {

/// Reverse-mode differentiation, from algorithm to algorithm.
///
/// The result has the funcs of the forward pass, those that it saves, and then those of the backward pass,
/// the last of which are the outputs `grad_NAME`. It reads the gradients of `derivation.outputs`, and the
/// priors of the inputs in `accumulated`, but declares neither. Some of its funcs may be unused.
std::vector<FuncDecl> backpropagate(const Derivation& derivation,
                                    const std::vector<std::string>& accumulated);

/// Whether the tensor `from` has a differentiable path to the func `to`.
bool reaches(const Algorithm& algorithm, const std::string& from, const std::string& to);

}  // namespace attnc::gradient
