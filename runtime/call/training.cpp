#include "attnc/runtime/training.h"

#include "attnc/codegen/gradient.h"
#include "attnc/dsl/error.h"

namespace attnc {

Training::Training(const Variant& variant, const std::vector<std::string>& inputs, const Options& options,
                   const Settings& settings)
    : forward_(with_gradients(variant, inputs, Pass::Forward), options, settings),
      backward_(with_gradients(variant, inputs, Pass::Backward), options, settings) {}

Tensors Training::backward(const Tensors& inputs, const Tensors& results, const Tensors& gradients,
                           const Call& call) const {
  Tensors all = inputs;
  for (const Tensors* more : {&results, &gradients}) {
    for (const auto& entry : *more) {
      if (!all.insert(entry).second) refuse("'{}' is given twice to a backward pass", entry.first);
    }
  }
  return backward_(all, call);
}

Tensors Training::accumulate(const Tensors& inputs, const Tensors& results, const Tensors& gradients,
                             const Call& call) const {
  Tensors given = gradients;
  for (const auto& [name, input] : inputs) {
    if (const auto output = call.outputs.find(gradient_name(name)); output != call.outputs.end())
      given.emplace(prior_name(name), output->second);
  }
  return backward(inputs, results, given, call);
}

}  // namespace attnc
