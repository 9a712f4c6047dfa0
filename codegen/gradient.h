#pragma once

#include <string>
#include <vector>

#include "attnc/dsl/spec.h"

#pragma GCC visibility push(default)

namespace attnc {

/// A variant that computes the gradients of `inputs` as well. Whatever takes a variant takes this one.
///
///     Kernel step(with_gradients(specs::find("sdpa"), {"q", "k", "v"}), {{"causal", true}});
///     Tensor dq = step({{"q", q}, {"k", k}, {"v", v}, {"grad_out", dy}}).at("grad_q");
///
/// It reads `grad_X` for one or more outputs X, and writes `grad_NAME` for each of `inputs`. If
/// `prior_grad_NAME` is given, the gradient is added to that, which may be the very tensor that is written.
///
/// Pass::Forward reads no gradients, and gives the outputs and what it saves. Pass::Backward takes all of
/// that beside the inputs, and gives the gradients alone.
Variant with_gradients(Variant variant, std::vector<std::string> inputs, Pass pass = Pass::Both);

}  // namespace attnc

#pragma GCC visibility pop
