#include "attnc/codegen/scan/step_adjoint.h"

#include <algorithm>
#include <map>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/gradient/partials.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/scalar.h"

namespace attnc::scan {
namespace {

class StepSweep {
 public:
  StepSweep(const Group& group, const Exprs& given, Exprs apart, const Algorithm& algorithm)
      : group_(group), apart_(std::move(apart)), algorithm_(algorithm) {
    for (size_t n = 0; n < group.scans.size(); ++n) {
      after_[group.scans[n]] = given[n];
      before_[group.scans[n]] = 0.0;
    }
    for (size_t n = 0; n < group.readouts.size(); ++n) {
      const Readout& readout = group.readouts[n];
      pull(with_stand_ins(algorithm.find_func(readout.name)->value), given[group.scans.size() + n],
           readout.axes);
    }
    for (size_t n = group.scans.size(); n-- > 0;) {
      const FuncDecl& scan = *algorithm.find_func(group.scans[n]);
      pull(with_stand_ins(scan.value), after_.at(scan.name), scan.indices);
    }
  }

  StepAdjoint result() const {
    StepAdjoint adjoint;
    for (const std::string& name : group_.scans) adjoint.states.push_back(restored(before_.at(name)));
    for (const auto& [value, gradient] : operands_) adjoint.operands.emplace_back(value, restored(gradient));
    return adjoint;
  }

 private:
  /// A stand-in is a leaf to partial(). It has a name that no tensor can have, and its operand's number.
  static constexpr std::string_view kStandIn = "_operand";
  static bool is_stand_in(const Expr& e) { return e.op() == Op::Read && e.name() == kStandIn; }

  Expr with_stand_ins(const Expr& root) {
    const FuncDecl& scan = *algorithm_.find_func(group_.scans[0]);
    return rewrite(root, [&](const Expr& e) -> Expr {
      if (e.type() != Type::Real || !any_node(e, [](const Expr& part) { return part.op() == Op::Read; }))
        return e;
      if (group_.reads_state(e)) return e.op() == Op::Read ? e : Expr();
      const bool is_cheap = e.op() == Op::Add || e.op() == Op::Sub || e.op() == Op::Mul || e.op() == Op::Neg;
      if (is_cheap || (is_pointwise(e.op()) && subtract(scan.indices, e.free_axes()).empty())) return {};
      auto found =
          std::ranges::find_if(operands_, [&](const auto& operand) { return operand.first.same(e); });
      if (found == operands_.end()) found = operands_.insert(found, {e, 0.0});
      return Expr::make(Op::Read, Type::Real, e.free_axes(), std::string(kStandIn),
                        static_cast<double>(found - operands_.begin()));
    });
  }

  Expr restored(const Expr& root) const {
    return simplify(rewrite(root, {}, [&](const Expr& e) -> Expr {
      if (!is_stand_in(e)) return {};
      const Expr& value = operands_[e.integer()].first;
      const Exprs axes = value.free_axes();
      ExprMap<Expr> moved;
      for (size_t n = 0; n < axes.size(); ++n) moved[axes[n]] = e[n];
      return substitute(value, moved);
    }));
  }

  static void add_to(Expr& total, const Expr& term) { total = total.is(0) ? term : total + term; }

  /// Passes on `gradient`, which `e` has at each position of `axes`.
  void pull(const Expr& e, const Expr& gradient, const Exprs& axes) {
    const Expr& time = algorithm_.find_func(group_.scans[0])->indices[0];
    for (const Expr& leaf : gradient::leaves_of(e)) {
      const Expr term = simplify(gradient * gradient::partial(e, leaf));
      const Exprs kept = unite(intersect(axes, unite(apart_, {time})), leaf.free_axes());
      if (is_stand_in(leaf)) {
        add_to(operands_[leaf.integer()].second, summed(subtract(axes, kept), term));
      } else if (leaf.op() == Op::Read) {
        add_to((leaf[0].same(time) ? after_ : before_).at(leaf.name()),
               gathered(leaf, term, subtract(axes, {time})));
      } else if (leaf.op() == Op::Sum || leaf.op() == Op::MaxOver) {
        pull_through(leaf, summed(subtract(axes, kept), term), unite(kept, {leaf[0]}));
      } else if (group_.reads_state(leaf)) {
        refuse("a scan's step has no gradient through the softmax in '{}'", to_string(restored(leaf)));
      }
    }
  }

  /// Ties share a maximum's gradient evenly.
  void pull_through(const Expr& reduction, const Expr& gradient, const Exprs& axes) {
    if (reduction.op() == Op::Sum)
      return pull(simplify(select(reduction[2], reduction[1], 0.0)), gradient, axes);
    const Expr wins = reduction[2] && reduction[1] == reduction;
    const Expr ties = Expr::make(Op::Sum, Type::Real, {reduction[0], 1.0, wins});
    pull(select(wins, reduction[1], 0.0), gradient / max(ties, 1.0), axes);
  }

  /// What the scan's own element gets, of a term that goes to the element `read` at each position of `axes`.
  Expr gathered(const Expr& read, const Expr& term, const Exprs& axes) const {
    const FuncDecl& scan = *algorithm_.find_func(read.name());
    ExprMap<Expr> moved;
    std::vector<size_t> searched;
    for (size_t n = 1; n < scan.indices.size(); ++n) {
      const bool is_plain = read[n].op() == Op::Axis && read[n].extent().same(scan.indices[n].extent());
      if (!is_plain || !moved.try_emplace(read[n], scan.indices[n]).second) searched.push_back(n);
    }
    Exprs loose;
    for (const Expr& axis : axes) {
      if (!moved.contains(axis))
        moved[axis] = loose.emplace_back(
            unused_axis(axis.name(), axis.extent(), unite({term, scan.element()}, unite(axes, loose))));
    }
    Expr reaches = true;
    for (const size_t n : searched) reaches = reaches && substitute(read[n], moved) == scan.indices[n];
    return summed(loose, simplify(select(reaches, substitute(term, moved), 0.0)));
  }

  const Group& group_;
  Exprs apart_;
  const Algorithm& algorithm_;
  /// The gradients of each scan's state, before the step and after it.
  std::map<std::string, Expr> before_;
  std::map<std::string, Expr> after_;
  std::vector<std::pair<Expr, Expr>> operands_;
};

}  // namespace

StepAdjoint adjoint_of_step(const Group& group, const Exprs& given, const Exprs& apart,
                            const Algorithm& algorithm) {
  return StepSweep(group, given, apart, algorithm).result();
}

}  // namespace attnc::scan
