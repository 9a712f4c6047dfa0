#include "attnc/codegen/analysis/polynomial.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

using Monomial = Polynomial::Monomial;

Monomial times(Monomial a, const Monomial& b, int sign = 1) {
  for (const auto& [dim, power] : b) a[dim] += sign * power;
  std::erase_if(a, [](const auto& factor) { return factor.second == 0; });
  return a;
}

bool divides(const Monomial& a, const Monomial& b) {
  return std::ranges::all_of(times(b, a, -1), [](const auto& factor) { return factor.second > 0; });
}

int degree_of(const Monomial& monomial) {
  int degree = 0;
  for (const auto& [dim, power] : monomial) degree += power;
  return degree;
}

}  // namespace

Polynomial::Polynomial(double constant) {
  if (constant != 0) terms_[{}] = constant;
}

Polynomial Polynomial::of(const Expr& e, const Algorithm& algorithm, const Symbols& sizes) {
  const auto operand = [&](size_t n) { return of(e[n], algorithm, sizes); };
  switch (e.op()) {
    case Op::Add: return operand(0) + operand(1);
    case Op::Sub: return operand(0) + operand(1) * -1;
    case Op::Neg: return operand(0) * -1;
    case Op::Mul: return operand(0) * operand(1);
    case Op::Div: return operand(0) / operand(1);
    case Op::Min:
    case Op::Max: return operand(evaluate(e, sizes) == evaluate(e[0], sizes) ? 0 : 1);
    case Op::Select: return operand(evaluate(e[0], sizes) != 0 ? 1 : 2);
    default: break;
  }
  if (e.op() != Op::Symbol || std::ranges::count(algorithm.dims, e.name(), &DimDecl::name) == 0)
    return evaluate(e, sizes);
  Polynomial dim;
  dim.terms_[{{e.name(), 1}}] = 1;
  return dim;
}

Polynomial Polynomial::operator+(const Polynomial& other) const {
  Polynomial sum = *this;
  for (const auto& [monomial, factor] : other.terms_) sum.terms_[monomial] += factor;
  std::erase_if(sum.terms_, [](const auto& term) { return term.second == 0; });
  return sum;
}

Polynomial Polynomial::operator*(const Polynomial& other) const {
  Polynomial product;
  for (const auto& [own, factor] : terms_) {
    for (const auto& [theirs, other_factor] : other.terms_)
      product.terms_[times(own, theirs)] += factor * other_factor;
  }
  return product;
}

Polynomial Polynomial::operator/(const Polynomial& other) const {
  if (other.terms_.empty()) return {};
  const auto& [monomial, factor] =
      *std::ranges::max_element(other.terms_, {}, [](const auto& term) { return degree_of(term.first); });
  Polynomial inverse;
  inverse.terms_[times({}, monomial, -1)] = 1 / factor;
  return *this * inverse;
}

Polynomial Polynomial::leading() const {
  Polynomial kept = *this;
  std::erase_if(kept.terms_, [&](const auto& term) {
    return term.second <= 0 || std::ranges::any_of(terms_, [&](const auto& other) {
             return other.second > 0 && other.first != term.first && divides(term.first, other.first);
           });
  });
  return kept;
}

bool Polynomial::is_within(const Polynomial& other) const {
  return std::ranges::all_of(leading().terms_, [&](const auto& term) {
    return std::ranges::any_of(other.terms_,
                               [&](const auto& bound) { return divides(term.first, bound.first); });
  });
}

int Polynomial::degree() const {
  int most = 0;
  for (const Monomial& monomial : terms_ | std::views::keys) most = std::max(most, degree_of(monomial));
  return most;
}

double Polynomial::at(const Symbols& sizes) const {
  double total = 0;
  for (const auto& [monomial, factor] : terms_) {
    double term = factor;
    for (const auto& [dim, power] : monomial) term *= sizes.at(dim) > 0 ? std::pow(sizes.at(dim), power) : 0;
    total += term;
  }
  return total;
}

std::string to_string(const Polynomial& polynomial) {
  std::string text;
  for (const auto& [monomial, factor] : polynomial.terms_) {
    std::string term = factor == 1 && !monomial.empty() ? "" : fmt::format("{:.10g}", factor);
    for (const auto& [dim, power] : monomial) {
      term += power < 0 ? (term.empty() ? "1 / " : " / ") : term.empty() ? "" : " * ";
      term += std::abs(power) == 1 ? dim : fmt::format("{}^{}", dim, std::abs(power));
    }
    text += (text.empty() ? "" : " + ") + term;
  }
  return text.empty() ? "0" : text;
}

Polynomial count_positions(const Exprs& axes, const Algorithm& algorithm, const Symbols& sizes) {
  const auto is_offset = [&](const Expr& e) {
    return e.op() == Op::Read && algorithm.find_domain(e.name())->kind == Domain::Kind::Offsets;
  };
  Polynomial count = 1;
  for (const Expr& axis : axes) {
    // Nothing is known of an extent that reads an input with no domain.
    const Expr most = limits(axis.extent(), algorithm).high;
    if (most.defined()) count = count * Polynomial::of(most, algorithm, sizes).leading();
    const Exprs offsets = collect(axis.extent(), is_offset);
    if (!offsets.empty())
      count = count / count_positions(offsets[0].operands().back().free_axes(), algorithm, sizes);
  }
  return count;
}

}  // namespace attnc
