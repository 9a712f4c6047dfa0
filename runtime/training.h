#pragma once

#include <string>
#include <vector>

#include "attnc/runtime/kernel.h"

#pragma GCC visibility push(default)

namespace attnc {

/// A variant's forward pass now, and its backward pass later.
///
///     const Training attention(specs::find("sdpa"), {"q", "k", "v"}, {{"causal", true}});
///     const Tensors results = attention.forward(inputs);
///     Tensor dq = attention.backward(inputs, results, {{"grad_out", dy}}).at("grad_q");
///
/// It holds no tensors, so any number of steps may be under way, on any threads.
class Training {
 public:
  /// `inputs` are those that get gradients.
  Training(const Variant& variant, const std::vector<std::string>& inputs, const Options& options = {},
           const Settings& settings = {});

  /// Gives the outputs, and whatever else the backward pass needs.
  Tensors forward(const Tensors& inputs, const Call& call = {}) const { return forward_(inputs, call); }

  /// Gives `grad_NAME` for each chosen input, from `grad_X` for one or more outputs X. The inputs, the
  /// results and the call's options must be those of the forward pass, unchanged.
  Tensors backward(const Tensors& inputs, const Tensors& results, const Tensors& gradients,
                   const Call& call = {}) const;

  /// The same, but it adds to each of the call's outputs where backward() overwrites them.
  Tensors accumulate(const Tensors& inputs, const Tensors& results, const Tensors& gradients,
                     const Call& call) const;

  /// For prepare() and workspace_size(). The second takes inputs, results and gradients as one set of
  /// tensors.
  const Kernel& forward_kernel() const { return forward_; }
  const Kernel& backward_kernel() const { return backward_; }

 private:
  Kernel forward_;
  Kernel backward_;
};

}  // namespace attnc

#pragma GCC visibility pop
