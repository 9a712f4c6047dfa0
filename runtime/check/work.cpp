#include "attnc/runtime/work.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <optional>
#include <set>

#include "attnc/dsl/reference.h"
#include "attnc/dsl/scalar.h"

namespace attnc {
namespace {

/// Counts the positions of some axes at which a mask holds.
class PositionCounter {
 public:
  /// Each axis comes after those that its extent depends on.
  PositionCounter(Reference& reference, Exprs axes, Expr mask)
      : reference_(reference), axes_(std::move(axes)), mask_(std::move(mask)) {}

  double count() { return count_from(0, kMostProbes); }

 private:
  static constexpr double kMostProbes = 1 << 18;

  double extent(const Expr& axis) { return std::max(reference_.value(axis.extent(), point_), 0.0); }

  /// How many positions of an axis to look at. One stands for all, unless something depends on it.
  double probes_along(size_t depth, double budget) {
    const Expr& axis = axes_[depth];
    const auto later = std::span(axes_).subspan(depth + 1);
    const double all = extent(axis);
    // Sequences differ too much for some to stand for others.
    if (std::ranges::any_of(later, [&](const Expr& other) { return other.depends_on(axis); })) return all;
    if (!mask_.depends_on(axis)) return std::min(all, 1.0);

    // Each masked axis gets an equal share, except that short ones leave the rest of theirs to the others.
    std::vector<double> others;
    for (const Expr& other : later) {
      if (mask_.depends_on(other)) others.push_back(is_placed(other.extent()) ? extent(other) : kInfinity);
    }
    std::ranges::sort(others);
    double sharing = static_cast<double>(others.size()) + 1;
    for (const double other : others) {
      if (other > std::pow(budget, 1 / sharing)) break;
      budget /= std::max(other, 1.0);
      --sharing;
    }
    return std::min(all, std::ceil(std::pow(budget, 1 / sharing)));
  }

  bool is_placed(const Expr& e) const {
    return std::ranges::all_of(e.free_axes(), [&](const Expr& axis) { return point_.contains(axis); });
  }

  /// The next number of a sequence that spreads evenly over [0, 1).
  double jitter() {
    jitter_ += std::numbers::phi;
    return jitter_ -= std::floor(jitter_);
  }

  double count_from(size_t depth, double budget) {
    if (depth == axes_.size()) return reference_.value(mask_, point_);
    const Expr& axis = axes_[depth];
    const double probes = probes_along(depth, budget);
    if (probes == 0) return 0;
    const double stride = extent(axis) / probes;
    const double start = std::floor(jitter() * stride * probes) / probes;
    double sum = 0;
    for (int64_t n = 0; n < static_cast<int64_t>(probes); ++n) {
      point_[axis] = static_cast<int64_t>(start + n * stride);
      sum += count_from(depth + 1, budget / probes);
    }
    point_.erase(axis);
    return sum * stride;
  }

  Reference& reference_;
  Exprs axes_;
  Expr mask_;
  Point point_;
  double jitter_ = 0;
};

/// The part of `mask` that can be decided on `axes` alone.
Expr confine(const Expr& mask, const Exprs& axes) {
  Exprs terms;
  for (const Expr& term : flatten(mask, Op::And)) {
    if (subtract(term.free_axes(), axes).empty()) add_unique(terms, term);
  }
  Expr confined = true;
  for (const Expr& term : terms) confined = confined && term;
  return confined;
}

Exprs loop_axes(const Expr& reduction) { return unite(reduction.free_axes(), {reduction[0]}); }

/// Every distinct reduction, with each mask under which its terms are needed.
class Reductions {
 public:
  /// Adds the reductions in `e`, whose value is needed only where `needed` holds.
  void add(const Expr& e, const Expr& needed) {
    const auto is_masked = [](const Expr& part) {
      return is_reduction(part.op()) || part.op() == Op::SoftmaxWeight;
    };
    for (const Expr& part : collect(e, is_masked)) {
      if (part.op() == Op::SoftmaxWeight) {
        add(part[0], needed);
        add(part[1], needed && part[2]);
        continue;
      }
      const Expr outer = confine(needed, part.free_axes());
      const Expr mask = confine(outer && taking_part(part), loop_axes(part));
      if (!masks_[part].insert(mask).second) continue;
      add(part[1], mask);
      add(part[2], outer);
      if (part.op() == Op::Softmax) add(part[3], outer);
    }
  }

  const ExprMap<ExprSet>& masks() const { return masks_; }

 private:
  ExprMap<ExprSet> masks_;
};

/// The tensors that a sum multiplies, if it holds no other sum.
std::optional<std::set<std::string>> innermost_operands(const Expr& sum) {
  if (any_node(sum[1], [](const Expr& e) { return is_reduction(e.op()) || e.op() == Op::Decay; }))
    return std::nullopt;
  std::set<std::string> names;
  for (const Expr& read : collect(sum[1], [](const Expr& e) { return e.op() == Op::Read; }))
    names.insert(read.name());
  return names;
}

double count_multiply_adds(const Algorithm& algorithm, bool backward, Reference& reference) {
  Reductions reductions;
  Exprs outermost;
  for (const FuncDecl& func : algorithm.funcs) {
    if (func.is_backward != backward) continue;
    reductions.add(func.value, true);
    for (Expr sum : collect(func.value, [](const Expr& e) { return e.op() == Op::Sum; })) {
      while (sum[1].op() == Op::Sum) sum = sum[1];
      outermost.push_back(sum);
    }
  }
  double count = 0;
  // Each gradient names the axes of the scores in its own way, but one sweep can serve them all.
  std::map<std::set<std::string>, double> scores;
  for (const auto& [reduction, masks] : reductions.masks()) {
    if (reduction.op() != Op::Sum || reduction[1].op() != Op::Mul) continue;
    Expr needed = false;
    for (const Expr& mask : masks) needed = needed || mask;
    const double own = PositionCounter(reference, loop_axes(reduction), needed).count();
    const auto operands =
        backward && !contains(outermost, reduction) ? innermost_operands(reduction) : std::nullopt;
    double& counted = operands ? scores[*operands] : count;
    counted = operands ? std::max(counted, own) : counted + own;
  }
  for (const auto& [operands, own] : scores) count += own;
  return count;
}

/// The arithmetic that each scan's update does on every element of its state, outside its sums.
double count_updates(const Algorithm& algorithm, Reference& reference) {
  double count = 0;
  for (const FuncDecl& func : algorithm.funcs) {
    if (func.placement != Placement::Scan) continue;
    int operations = 0;
    visit(func.value, [&](const Expr& e) {
      const bool is_whole =
          e.type() == Type::Real && is_pointwise(e.op()) && e.free_axes().size() == func.indices.size();
      operations += is_whole;
      return is_whole;
    });
    count += operations * PositionCounter(reference, free_axes(func.indices), true).count();
  }
  return count;
}

double count_bytes(const Problem& problem, DType dtype, const Exprs& shape) {
  auto bytes = static_cast<double>(size_of(dtype));
  for (const int64_t extent : problem.shape_of(shape)) bytes *= static_cast<double>(extent);
  return bytes;
}

}  // namespace

Work count_work(const Problem& problem, const Tensors& inputs) {
  Reference reference(problem.algorithm, problem.symbols, inputs);
  Work work{.flops = count_updates(problem.algorithm, reference)};
  for (const bool backward : {false, true})
    work.flops += 2 * count_multiply_adds(problem.algorithm, backward, reference);
  for (const InputDecl& input : problem.algorithm.inputs)
    work.bytes += count_bytes(problem, input.dtype, input.shape);
  for (const FuncDecl* output : problem.algorithm.outputs()) {
    work.bytes += count_bytes(problem, output->dtype, output->shape);
  }
  return work;
}

}  // namespace attnc
