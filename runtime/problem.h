#pragma once

#include "attnc/codegen/strides.h"
#include "attnc/dsl/scalar.h"
#include "attnc/dsl/spec.h"

#pragma GCC visibility push(default)

namespace attnc {

/// A variant at one size: everything about a call but the tensors' contents.
struct Problem {
  /// As the spec wrote it, with every dimension still a symbol.
  Algorithm algorithm;
  /// The value of every dimension and parameter.
  Symbols symbols;
  Strides strides;
  /// Where all the tensors lie.
  Device device;

  /// The problem that these tensors pose. Refuses wrong names, types, shapes and options, naming the tensor.
  /// `outputs` are those that the caller supplies, if any.
  static Problem of(const Variant& variant, const Options& options, const Tensors& inputs,
                    const Tensors& outputs = {}, const Schedule& pinned = {});
  /// The problem at the spec's example dimensions, or those in `config.options`, on row-major tensors.
  static Problem example(const Variant& variant, Config config);

  /// The extents that a declared shape has here.
  Shape shape_of(const Exprs& shape) const;
};

Shape evaluate_shape(const Exprs& shape, const Symbols& symbols);

}  // namespace attnc

#pragma GCC visibility pop
