#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "attnc/runtime/check.h"
#include "attnc/runtime/kernel.h"
#include "attnc/runtime/planner.h"
#include "attnc/runtime/samples.h"
#include "support/platform.h"

namespace attnc::testing {

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

inline Tensor filled(DType dtype, const Shape& shape, double value) {
  return Tensor::of(dtype, shape, std::vector(Tensor::empty(dtype, shape).size(), value));
}

/// Whether outputs agree with the reference, which takes about `steps` over them.
inline ::testing::AssertionResult match_reference(const Problem& problem, const Tensors& inputs,
                                                  const Tensors& outputs, int64_t steps = kCheckSteps,
                                                  const Schedule& built = {}) {
  std::vector<OutputCheck> checks = check_outputs(problem, inputs, outputs, steps);
  allow_for(built, problem, checks);
  for (const OutputCheck& check : checks) {
    if (!check.passed()) return ::testing::AssertionFailure() << to_string(check);
  }
  return ::testing::AssertionSuccess();
}

/// Runs a variant on samples, at its example dimensions or those in `sizes`.
inline void expect_reference(const Variant& variant, const Settings& settings, const Options& sizes = {}) {
  const Problem problem = Problem::example(variant, {sizes});
  const Tensors inputs = sample_inputs(problem, Sampling::Varied);
  Call call;
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    if (!output->in_place)
      call.outputs.emplace(output->name, filled(output->dtype, problem.shape_of(output->shape), kNaN));
  }
  const Tensors outputs =
      run_on_garbage(Kernel(variant, {}, fitted(settings, problem)), spare_inputs(problem, inputs), call);
  EXPECT_TRUE(match_reference(problem, inputs, outputs));
}

}  // namespace attnc::testing
