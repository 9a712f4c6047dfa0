#pragma once

#include <optional>
#include <string>
#include <vector>

#include "attnc/runtime/problem.h"

namespace attnc::cli {

/// What `--with` says of an input: `sinks`, `k_pages=i8` or `bias=f32[1,heads,q_len,kv_len]`.
struct InputSketch {
  std::string name;
  std::optional<DType> dtype;
  /// Numbers and the symbols of dimensions.
  std::optional<Exprs> shape;

  static InputSketch parse(std::string_view word);

  /// What a spec may know before any dimension has a value.
  InputInfo info() const;
  /// The dimensions that the shape gives as numbers. Refuses a wrong rank and unknown dimensions.
  Options dimensions(const Algorithm& algorithm) const;
  /// Refuses a shape other than the one that the problem gives this input.
  void check(const Problem& problem) const;
};

}  // namespace attnc::cli
