#pragma once

#include <memory>
#include <span>

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/scalar.h"
#include "attnc/dsl/tensor.h"

#pragma GCC visibility push(default)

namespace attnc {

/// A position on each of some axes.
using Point = ExprMap<int64_t>;

/// Runs an unscheduled algorithm in float64, as the oracle for every schedule and target.
///
/// Elements are computed on demand, so a few rows of a large problem cost only those rows. Reading a func
/// gives its unrounded value. An object serves one thread, and its inputs must not change while it lives.
class Reference {
 public:
  /// `symbols` holds every dimension and parameter. The inputs must have their declared shapes.
  Reference(const Algorithm& algorithm, const Symbols& symbols, const Tensors& inputs);
  ~Reference();

  /// Every output, whole and in f64, padding included.
  Tensors outputs();
  /// One element of an output or an intermediate func.
  double element(std::string_view func, std::span<const int64_t> index);
  /// The value of any expression over this algorithm's tensors. `point` places its free axes.
  double value(const Expr& e, const Point& point = {});

  /// How many positions reductions have stepped through so far: a cost that is the same on every machine.
  int64_t steps() const;

 private:
  class Evaluator;
  std::unique_ptr<Evaluator> evaluator_;
};

/// The condition under which a position takes part in a reduction: its own mask and, in a sum, that of each
/// softmax weight among the factors. What a hidden position holds never reaches a result, not even NaN.
Expr taking_part(const Expr& reduction);

/// Refuses the first entry that breaks its input's Domain, taking the inputs in the order of declaration.
void check_domains(const Algorithm& algorithm, const Symbols& symbols, const Tensors& inputs);

}  // namespace attnc

#pragma GCC visibility pop
