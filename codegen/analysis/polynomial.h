#pragma once

#include <map>
#include <string>

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/scalar.h"

namespace attnc {

/// How a count grows with the run-time dimensions.
class Polynomial {
 public:
  /// The power of each dimension.
  using Monomial = std::map<std::string, int>;

  Polynomial(double constant = 0);
  /// An integer expression of dimensions. Roundings are ignored, and `sizes` settle each minimum, maximum
  /// and parameter.
  static Polynomial of(const Expr& e, const Algorithm& algorithm, const Symbols& sizes);

  Polynomial operator+(const Polynomial& other) const;
  Polynomial operator*(const Polynomial& other) const;
  /// By the leading term of `other`.
  Polynomial operator/(const Polynomial& other) const;

  /// Without the terms that grow more slowly than another along every dimension.
  Polynomial leading() const;
  /// Whether each term grows no faster, along every dimension, than some term of `other`.
  bool is_within(const Polynomial& other) const;
  int degree() const;
  double at(const Symbols& sizes) const;

  /// As in "128 * q_len * kv_len + 4 * q_len".
  friend std::string to_string(const Polynomial& polynomial);

 private:
  std::map<Monomial, double> terms_;
};

/// The most positions that some axes have together. Runs that lie end to end count with their mean length.
Polynomial count_positions(const Exprs& axes, const Algorithm& algorithm, const Symbols& sizes);

}  // namespace attnc
