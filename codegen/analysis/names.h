#pragma once

#include <set>
#include <string>

#include "attnc/dsl/algorithm.h"

namespace attnc {

/// Hands out names that clash with no earlier one. A copy is a nested scope.
class Names {
 public:
  Names() = default;
  /// Starts with the algorithm's dimensions, parameters and tensors taken.
  explicit Names(const Algorithm& algorithm);

  /// `hint` if it is free, otherwise `hint` with a number.
  std::string fresh(const std::string& hint);

 private:
  std::set<std::string, std::less<>> taken_;
};

}  // namespace attnc
