#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <string>
#include <string_view>

#include "attnc/runtime/check.h"
#include "attnc/runtime/samples.h"
#include "attnc/specs/catalogue.h"

namespace attnc::testing {

/// A shipped attention spec at `options`, with few and narrow heads unless those say otherwise.
inline Problem small_problem(std::string_view spec, Options options, decltype(Config::inputs) inputs = {}) {
  options.insert({{"heads", 4}, {"kv_heads", 2}, {"key_dim", 16}});
  return Problem::example(specs::find(spec), {std::move(options), std::move(inputs)});
}

inline Tensors small_inputs(std::string_view spec, Options options, decltype(Config::inputs) inputs = {}) {
  return sample_inputs(small_problem(spec, std::move(options), std::move(inputs)), Sampling::Full);
}

inline Tensor indices(const std::vector<double>& values) {
  return Tensor::of(DType::I32, {std::ssize(values)}, values);
}

/// The elements' bytes, in row-major order.
inline std::string bits_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.clone().data()), tensor.size() * size_of(tensor.dtype())};
}

/// New tensors of the same types and shapes, in which every bit is set. As floats, they hold NaN.
inline Tensors spoiled(Tensors tensors) {
  for (auto& [name, tensor] : tensors) {
    tensor = Tensor::empty(tensor.dtype(), tensor.shape());
    std::memset(tensor.data(), 0xff, tensor.size() * size_of(tensor.dtype()));
  }
  return tensors;
}

inline ::testing::AssertionResult same_bits(const Tensors& found, const Tensors& wanted) {
  for (const auto& [name, tensor] : wanted) {
    if (bits_of(found.at(name)) != bits_of(tensor))
      return ::testing::AssertionFailure() << "'" << name << "' differs";
  }
  return ::testing::AssertionSuccess();
}

inline ::testing::AssertionResult matches_reference(std::string_view spec, const Options& options,
                                                    const Tensors& inputs, const Tensors& outputs) {
  const Problem problem = Problem::of(specs::find(spec), options, inputs);
  for (const OutputCheck& check : check_outputs(problem, inputs, outputs, int64_t{1} << 18)) {
    if (!check.passed()) return ::testing::AssertionFailure() << to_string(check);
  }
  return ::testing::AssertionSuccess();
}

}  // namespace attnc::testing
