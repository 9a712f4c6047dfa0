#include "attnc/runtime/check/check_slopes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "attnc/dsl/ops.h"
#include "attnc/dsl/reference.h"
#include "attnc/runtime/check/held_values.h"
#include "attnc/runtime/check/scatter.h"

namespace attnc {
namespace {

constexpr int kDirections = 2;
/// A step of this share of an input's size leaves a slope good to about kSlopeError.
constexpr double kRelativeStep = 1e-6;
constexpr double kSlopeError = 1e-6;

/// One output's element, and what it counts for in the loss.
struct LossTerm {
  std::string output;
  Shape index;
  double weight;
};

std::vector<LossTerm> loss_terms(const Derivation& derivation, const Tensors& inputs) {
  std::vector<LossTerm> terms;
  for (const std::string& output : derivation.outputs) {
    const Tensor& weights = inputs.at(gradient_name(output));
    Shape index(weights.rank());
    for (bool more = weights.size() > 0; more; more = advance(index, weights.shape())) {
      if (const double weight = weights.get(index); weight != 0) terms.push_back({output, index, weight});
    }
  }
  return terms;
}

struct Loss {
  double value = 0;
  /// The sum of its terms' magnitudes, which its rounding error goes by.
  double size = 0;
};

Loss loss_of(Reference&& reference, const std::vector<LossTerm>& terms) {
  Loss loss;
  for (const auto& [output, index, weight] : terms) {
    const double term = weight * reference.element(output, index);
    // The lse of an empty row is -inf, whatever the inputs are.
    if (!std::isinf(term)) loss = {loss.value + term, loss.size + std::abs(term)};
  }
  return loss;
}

double typical_magnitude(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? std::abs(value) : 0;
  return sum > 0 ? sum / static_cast<double>(values.size()) : 1;
}

}  // namespace

bool has_slopes(const Algorithm& algorithm) {
  return algorithm.derivation && algorithm.derivation->pass == Pass::Both;
}

OutputCheck check_slopes(const Problem& problem, const Tensors& inputs, const FuncDecl& gradient,
                         const Tensor& found, double tolerance) {
  const Derivation& derivation = *problem.algorithm.derivation;
  const std::string& name = *std::ranges::find(derivation.inputs, gradient.name, gradient_name);
  const std::vector<LossTerm> terms = loss_terms(derivation, inputs);
  const std::vector<double> start = inputs.at(name).values();
  std::vector<double> slopes = found.values();
  if (!gradient.overwrites.empty())
    std::ranges::transform(slopes, inputs.at(gradient.overwrites).values(), slopes.begin(), std::minus());
  const double norm = std::sqrt(std::inner_product(slopes.begin(), slopes.end(), slopes.begin(), 0.0));
  const double step = kRelativeStep * typical_magnitude(start);

  OutputCheck check{.name = gradient.name,
                    .tolerance = std::max(tolerance, kSlopeError),
                    .compared = found.size(),
                    .size = found.size(),
                    .directions = kDirections};
  std::vector<double> moved(start.size());
  const Algorithm forward = hold_values(derivation.original, name);
  Tensors nearby = inputs;
  nearby.emplace(held_name(name), inputs.at(name));
  nearby.at(name) = Tensor(DType::F64, found.shape(), moved.data());
  std::mt19937_64 random(start.size());
  for (int n = 0; n < kDirections; ++n) {
    std::vector<int8_t> signs(start.size());
    uint64_t bits = 0;
    for (size_t at = 0; at < signs.size(); ++at, bits >>= 1) {
      if (at % 64 == 0) bits = random();
      signs[at] = static_cast<int8_t>(bits % 2 * 2 - 1);
    }
    const auto loss_after = [&](double distance) {
      std::ranges::transform(start, signs, moved.begin(),
                             [&](double x, double sign) { return x + distance * sign; });
      return loss_of(Reference(forward, problem.symbols, nearby), terms);
    };
    const Loss ahead = loss_after(step);
    const double wanted = (ahead.value - loss_after(-step).value) / (2 * step);
    const double noise = ahead.size * std::numeric_limits<double>::epsilon() / step;
    const double claimed = std::inner_product(slopes.begin(), slopes.end(), signs.begin(), 0.0);
    // Along random signs, a gradient's slope is about its norm. One that cancels has only an absolute error.
    const double error = std::max(std::abs(claimed - wanted) - noise, 0.0) /
                         (std::abs(wanted) < kSlopeError ? 1 : std::max(norm, std::abs(wanted)));
    if (error < check.error) continue;
    check.error = check.worst_error = std::isnan(error) ? kInfinity : error;
    check.found = claimed;
    check.wanted = wanted;
  }
  return check;
}

void keep_few_rows(const Problem& problem, const Tensors& inputs, double share) {
  constexpr double kLeastRows = 4;
  constexpr int64_t kLongestRow = 256;
  const Derivation& derivation = *problem.algorithm.derivation;
  const auto evaluations =
      static_cast<double>(2 * kDirections * derivation.inputs.size() * derivation.outputs.size());
  for (const std::string& output : derivation.outputs) {
    const Tensor& weights = inputs.at(gradient_name(output));
    if (weights.rank() == 0 || weights.size() == 0) continue;
    // Elements along a short last axis tend to share their work, and those along a long one do not.
    const int64_t width = weights.shape().back() <= kLongestRow ? weights.shape().back() : 1;
    std::vector<bool> is_kept(weights.size() / width);
    auto left =
        static_cast<int64_t>(std::max(share * static_cast<double>(is_kept.size()) / evaluations, kLeastRows));
    for (Scatter rows(std::ssize(is_kept)); !rows.done() && left-- > 0;) is_kept[rows.next()] = true;
    Shape index(weights.rank());
    for (int64_t n = 0; n < weights.size(); ++n, advance(index, weights.shape())) {
      if (!is_kept[n / width]) weights.set(index, 0);
    }
  }
}

}  // namespace attnc
