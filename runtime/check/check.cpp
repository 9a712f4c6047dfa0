#include "attnc/runtime/check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include <array>
#include "attnc/dsl/error.h"
#include "attnc/dsl/reference.h"
#include "attnc/runtime/check/check_slopes.h"
#include "attnc/runtime/check/scatter.h"
#include "attnc/runtime/work.h"

namespace attnc {
namespace {

/// Gathers one output's differences from the reference.
class Comparison {
 public:
  Comparison(Reference& reference, const FuncDecl& output, Tensor tensor, double tolerance)
      : reference_(reference),
        tensor_(std::move(tensor)),
        check_{.name = output.name, .tolerance = tolerance, .size = tensor_.size()},
        may_cancel_(output.is_backward) {}

  void compare_all() {
    Shape index(tensor_.rank());
    for (bool more = check_.size > 0; more; more = advance(index, tensor_.shape())) compare(index);
  }

  /// A row runs along the last axis. Its elements may share nearly all their work, or none, so a dear row is
  /// cut short to leave room for others. `stop` counts the reference's steps on earlier outputs too.
  void compare_some_rows(int64_t stop) {
    constexpr int64_t kRowsToReach = 16;
    if (tensor_.rank() == 0 || check_.size == 0) return compare_all();
    const int64_t width = tensor_.shape().back();
    const int64_t row_steps = (stop - spent()) / kRowsToReach;
    for (Scatter rows(check_.size / width); !rows.done() && (!rows.has_both_ends() || spent() < stop);) {
      Shape index = start_of_row(rows.next());
      const int64_t row_stop = spent() + row_steps;
      for (Scatter columns(width); !columns.done() && (!columns.has_both_ends() || spent() < row_stop);) {
        index.back() = columns.next();
        compare(index);
      }
    }
  }

  OutputCheck result() const {
    // Some gradients cancel exactly, as that of a bias which is the same along a row does.
    const bool is_absolute = may_cancel_ && largest_wanted_ < kCancelled;
    const auto relative = [&](double difference, double size) {
      return difference == 0 ? 0 : is_absolute ? largest_difference_ : difference / size;
    };
    OutputCheck check = check_;
    check.error = relative(difference_norm_, wanted_norm_);
    check.worst_error = relative(largest_difference_, largest_wanted_);
    return check;
  }

 private:
  /// An element costs about as much as this many steps of a reduction.
  static constexpr int64_t kStepsPerElement = 8;
  static constexpr double kCancelled = 1e-11;

  int64_t spent() const { return reference_.steps() + kStepsPerElement * check_.compared; }

  Shape start_of_row(int64_t row) const {
    Shape index(tensor_.rank());
    for (size_t axis = index.size() - 1; axis-- > 0; row /= tensor_.shape()[axis]) {
      index[axis] = row % tensor_.shape()[axis];
    }
    return index;
  }

  /// Whether an i8 or fp8 element is what some value very near `wanted` rounds to.
  bool is_quantised(double found, double wanted) const {
    return size_of(tensor_.dtype()) == 1 && std::ranges::any_of(std::array{-1, 1}, [&](int side) {
             return Tensor::of(tensor_.dtype(), {}, {wanted * (1 + side * check_.tolerance)}).get({}) ==
                    found;
           });
  }

  double difference_of(double found, double wanted) const {
    if (found == wanted || is_quantised(found, wanted)) return 0;
    if (std::isfinite(found) && std::isfinite(wanted)) return std::abs(found - wanted);
    if (std::isnan(wanted)) return 0;
    // A value too large for the output's type is rightly stored as an infinity.
    return found == evaluate(round_to(tensor_.dtype(), wanted), {}) ? 0 : kInfinity;
  }

  void compare(const Shape& index) {
    const double found = tensor_.get(index);
    const double wanted = reference_.element(check_.name, index);
    const double difference = difference_of(found, wanted);
    if (check_.compared++ == 0 || difference > largest_difference_) {
      largest_difference_ = difference;
      check_.worst_index = index;
      check_.found = found;
      check_.wanted = wanted;
    }
    difference_norm_ = std::hypot(difference_norm_, difference);
    if (!std::isfinite(wanted) || !std::isfinite(found)) return;
    wanted_norm_ = std::hypot(wanted_norm_, wanted);
    largest_wanted_ = std::max(largest_wanted_, std::abs(wanted));
  }

  Reference& reference_;
  Tensor tensor_;
  OutputCheck check_;
  bool may_cancel_;
  double difference_norm_ = 0;
  double wanted_norm_ = 0;
  double largest_difference_ = 0;
  double largest_wanted_ = 0;
};

const Tensor& given_output(const Problem& problem, const FuncDecl& output, const Tensors& outputs) {
  const auto found = outputs.find(output.name);
  if (found == outputs.end()) refuse("the output '{}' is missing", output.name);
  if (const Shape shape = problem.shape_of(output.shape); found->second.shape() != shape) {
    refuse("'{}' is {}, but its shape must be [{}]", output.name, describe(found->second),
           fmt::join(shape, ", "));
  }
  return found->second;
}

/// The reference's steps for every output.
double cost_of(const Problem& problem, const Tensors& inputs) {
  double cost = count_work(problem, inputs).flops / 2;
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    const Shape shape = problem.shape_of(output->shape);
    cost += std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies());
  }
  return cost;
}

double tolerance_for(const Algorithm& algorithm, const FuncDecl& output) {
  const InputDecl* lead = algorithm.lead_input();
  const bool leads = lead != nullptr && is_float(lead->dtype);
  return std::max(tolerance_of(output.dtype), leads ? tolerance_of(lead->dtype) : 0);
}

}  // namespace

std::string to_string(const OutputCheck& check) {
  if (check.compared == 0) return fmt::format("'{}' is empty", check.name);
  if (check.directions > 0) {
    return fmt::format(
        "'{}' has the relative error {:.2g}, where {:.2g} is allowed: it gives the slope {:.9g} for {:.9g}",
        check.name, check.error, check.tolerance, check.found, check.wanted);
  }
  return fmt::format(
      "'{}' has the relative error {:.2g}, and {:.2g} at worst, where {:.2g} is allowed: [{}] is {:.9g} for "
      "{:.9g}",
      check.name, check.error, check.worst_error, check.tolerance, fmt::join(check.worst_index, ", "),
      check.found, check.wanted);
}

double tolerance_of(DType dtype) {
  switch (dtype) {
    case DType::F64: return 1e-11;
    case DType::F16: return 3e-3;
    case DType::BF16: return 2e-2;
    // i8 and fp8 are widened exactly to f32, and as outputs they must be rounded correctly.
    default: return 2e-5;
  }
}

std::vector<OutputCheck> check_outputs(const Problem& problem, const Tensors& inputs, const Tensors& outputs,
                                       int64_t steps) {
  const Algorithm& algorithm = problem.algorithm;
  check_domains(algorithm, problem.symbols, inputs);
  const std::vector<const FuncDecl*> declared = algorithm.outputs();
  for (const FuncDecl* output : declared) given_output(problem, *output, outputs);
  const bool is_affordable = cost_of(problem, inputs) <= static_cast<double>(steps);

  Reference reference(algorithm, problem.symbols, inputs);
  std::vector<OutputCheck> checks;
  for (const FuncDecl* output : declared) {
    const double tolerance = tolerance_for(algorithm, *output);
    if (!is_affordable && output->is_backward && has_slopes(algorithm)) {
      checks.push_back(check_slopes(problem, inputs, *output, outputs.at(output->name), tolerance));
      continue;
    }
    Comparison comparison(reference, *output, outputs.at(output->name), tolerance);
    if (is_affordable) {
      comparison.compare_all();
    } else {
      comparison.compare_some_rows(steps / std::ssize(declared) * (std::ssize(checks) + 1));
    }
    checks.push_back(comparison.result());
  }
  return checks;
}

void allow_for(const Schedule& built, const Problem& problem, std::vector<OutputCheck>& checks) {
  for (OutputCheck& check : checks) {
    // Row statistics are f32, and are summed before the weights are rounded.
    if (built.fp8_weights == true && size_of(problem.algorithm.find_func(check.name)->dtype) == 2)
      check.tolerance = kFp8WeightError;
  }
}

std::vector<OutputCheck> check_gradients(const Problem& problem, const Tensors& inputs,
                                         const Tensors& outputs) {
  if (!has_slopes(problem.algorithm)) refuse("finite differences need a problem with both passes");
  std::vector<OutputCheck> checks;
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    if (!output->is_backward) continue;
    checks.push_back(check_slopes(problem, inputs, *output, given_output(problem, *output, outputs),
                                  tolerance_for(problem.algorithm, *output)));
  }
  return checks;
}

void thin_gradients(const Problem& problem, const Tensors& inputs, int64_t steps) {
  if (!has_slopes(problem.algorithm)) return;
  const double cost = cost_of(problem, inputs);
  if (cost > static_cast<double>(steps)) keep_few_rows(problem, inputs, static_cast<double>(steps) / cost);
}

Tensors spare_inputs(const Problem& problem, Tensors inputs) {
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    if (output->in_place) inputs.at(output->overwrites) = inputs.at(output->overwrites).clone();
  }
  return inputs;
}

Tensors run_reference(const Problem& problem, const Tensors& inputs) {
  check_domains(problem.algorithm, problem.symbols, inputs);
  Tensors outputs = Reference(problem.algorithm, problem.symbols, inputs).outputs();
  for (auto& [name, tensor] : outputs) {
    tensor = Tensor::of(problem.algorithm.find_func(name)->dtype, tensor.shape(), tensor.values());
  }
  return outputs;
}

}  // namespace attnc
