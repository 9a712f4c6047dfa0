#pragma once

#include <gtest/gtest.h>

#include "attnc/codegen/gradient.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/reference.h"
#include "attnc/runtime/check/check_slopes.h"
#include "attnc/runtime/samples.h"

namespace attnc::testing {

/// The inputs whose gradients can be asked for.
inline std::vector<std::string> differentiable_inputs(const Variant& variant, const Config& config = {}) {
  std::vector<std::string> names;
  for (const InputDecl& input : variant.instantiate(config).inputs) {
    try {
      with_gradients(variant, {input.name}).instantiate(config);
      names.push_back(input.name);
    } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): the refusals have tests of their own
    }
  }
  return names;
}

/// `variant` with the gradients of all those inputs, from all its outputs.
inline Variant with_all_gradients(const Variant& variant) {
  const std::vector<std::string> inputs = differentiable_inputs(variant);
  if (inputs.empty()) return variant;
  Variant seeded = with_gradients(variant, inputs);
  seeded.derive = [variant, derive = seeded.derive](Config config) {
    for (const FuncDecl& func : variant.instantiate({}).funcs) {
      if (func.placement == Placement::Output) config.inputs.try_emplace(gradient_name(func.name));
    }
    return derive(std::move(config));
  };
  return seeded;
}

/// Holds the derived algorithm, as the reference runs it, to finite differences of the spec's own. No kernel
/// is compiled, and nothing is rounded.
inline void expect_slopes(const Variant& derived, const Config& config = {}, const Tensors& given = {}) {
  const Problem problem = Problem::example(derived, config);
  Tensors inputs = given;
  inputs.merge(sample_inputs(problem, Sampling::Varied));
  const Tensors outputs = Reference(problem.algorithm, problem.symbols, inputs).outputs();
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    if (!output->is_backward) continue;
    const OutputCheck check = check_slopes(problem, inputs, *output, outputs.at(output->name), 0);
    EXPECT_TRUE(check.passed()) << to_string(check);
  }
}

}  // namespace attnc::testing
