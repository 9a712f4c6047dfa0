#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "attnc/runtime/problem.h"

#pragma GCC visibility push(default)

namespace attnc {

/// How far one output is from the reference. Both errors are infinite if an infinity is not matched exactly,
/// or if a NaN stands where the reference has none.
struct OutputCheck {
  std::string name;
  /// The 2-norm of the differences, over that of the reference.
  double error = 0;
  /// The largest difference, over the reference's largest magnitude.
  double worst_error = 0;
  double tolerance = 0;
  /// The element with the largest difference.
  Shape worst_index;
  double found = 0;
  double wanted = 0;
  /// How many of the output's `size` elements were compared.
  int64_t compared = 0;
  int64_t size = 0;
  /// If not 0, it is a gradient, and was compared as a whole with the slopes along this many directions.
  /// `found` and `wanted` are then the pair of slopes that differ most.
  int directions = 0;

  bool passed() const { return error <= tolerance && worst_error <= tolerance; }
};

/// The errors, the tolerance and the worst element, in a line.
std::string to_string(const OutputCheck& check);

/// The relative error allowed in results of a float type: f64 1e-11, f32 2e-5, f16 3e-3, bf16 2e-2.
double tolerance_of(DType dtype);

/// About two seconds of the reference's time.
inline constexpr int64_t kCheckSteps = int64_t{1} << 25;

/// Compares each output with the reference, in the order of declaration. The tolerance is that of the first
/// input's type, or of the output's if that is coarser.
///
/// A problem that takes more than `steps` multiply-adds is compared on scattered rows, the first and the last
/// among them, until about that many are spent. Its gradients are compared with finite differences instead,
/// which takes as long unless thin_gradients() has been used.
std::vector<OutputCheck> check_outputs(const Problem& problem, const Tensors& inputs, const Tensors& outputs,
                                       int64_t steps = kCheckSteps);

/// How far `fp8_weights` may move a weight, as a share of it: half the spacing of numbers with 4 digits.
inline constexpr double kFp8WeightError = 0x1p-4;

/// If the kernel was built with `fp8_weights`, gives that tolerance to the results that are sums of weights.
void allow_for(const Schedule& built, const Problem& problem, std::vector<OutputCheck>& checks);

/// Compares each gradient among `outputs` with finite differences of the spec's own algorithm, whatever the
/// size. The reference runs the derived algorithm, so only this can find a wrong derivative. `problem` has
/// both passes.
std::vector<OutputCheck> check_gradients(const Problem& problem, const Tensors& inputs,
                                         const Tensors& outputs);

/// If check_outputs() would sample, zeroes the gradients among `inputs` but for a few scattered rows. One
/// element of an input's gradient can depend on every output, and this leaves few outputs for the reference
/// to compute.
void thin_gradients(const Problem& problem, const Tensors& inputs, int64_t steps = kCheckSteps);

/// `inputs`, with a copy of each that a kernel updates in place. The reference needs the old values.
Tensors spare_inputs(const Problem& problem, Tensors inputs);

/// The reference's outputs, rounded to their declared types. Refuses inputs that break their domains.
Tensors run_reference(const Problem& problem, const Tensors& inputs);

}  // namespace attnc

#pragma GCC visibility pop
