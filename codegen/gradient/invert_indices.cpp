#include "attnc/codegen/gradient/invert_indices.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::gradient {
namespace {

class Inverter {
 public:
  Inverter(Exprs indices, const Exprs& shape, Term term, const Algorithm& algorithm)
      : placed_{std::move(indices), std::move(term)}, shape_(shape), algorithm_(algorithm) {}

  Placed invert() && {
    Exprs& indices = placed_.indices;
    for (const Op op : {Op::Div, Op::Mod}) {
      for (size_t n = 0; n < indices.size(); ++n) {
        if (indices[n].op() == op) factor(n);
      }
    }
    for (size_t n = 0; n < indices.size(); ++n) {
      pin_what_is_injective();
      if (!loose_axes(indices[n]).empty() && !solve(n)) search(n);
    }
    return std::move(placed_);
  }

 private:
  Exprs loose_axes(const Expr& e) const { return subtract(e.free_axes(), pinned_); }

  Expr new_axis(const std::string& name, const Expr& extent) const {
    const Expr axis = Expr::make(Op::Axis, Type::Int, {simplify(extent)}, name);
    const auto is_it = [&](const Expr& e) { return e.same(axis); };
    const Term& term = placed_.term;
    const bool is_taken =
        contains(term.axes, axis) || any_node(term.value, is_it) || any_node(term.mask, is_it);
    return is_taken ? new_axis(name + "2", extent) : axis;
  }

  /// Puts `others` in the place of `axis`, which is `value` from now on. `known` has shortcuts for its uses.
  void replace(const Expr axis, const Exprs& others, const Expr& value, ExprMap<Expr> known = {}) {
    known[axis] = value;
    const auto change = [&](Expr& e) { e = simplify(substitute(e, known)); };
    Term& term = placed_.term;
    Exprs axes;
    for (Expr own : term.axes) {
      const bool is_replaced = own.same(axis);
      change(own);
      axes = unite(axes, is_replaced ? others : Exprs{own});
    }
    term.axes = axes;
    change(term.value);
    change(term.mask);
    term.mask = simplify(term.mask && 0 <= value && value < axis.extent());
    std::ranges::for_each(placed_.indices, change);
  }

  void factor(size_t n) {
    const Expr axis = placed_.indices[n][0];
    const Expr size = placed_.indices[n][1];
    if (axis.op() != Op::Axis || !is_short(Axis("size", size), algorithm_) || range_of(size).high <= 0)
      return;
    const bool is_quotient = placed_.indices[n].op() == Op::Div;
    const Expr group =
        new_axis(axis.name() + "_group", is_quotient ? shape_[n] : ceil_div(axis.extent(), size));
    const Expr member = new_axis(axis.name() + "_member", size);
    replace(axis, {group, member}, group * size + member, {{axis / size, group}, {axis % size, member}});
  }

  bool is_injective(const Expr& index) const {
    const Exprs axes = loose_axes(index);
    if (axes.size() == 1) return index.same(axes[0]);
    if (axes.size() != 2) return false;
    const auto runs = packed_runs(axes[1].extent(), algorithm_);
    if (runs && runs->axis.same(axes[0])) return simplify(index == runs->start + axes[1]).is(true);
    const auto is_digits = [&](const Expr& high, const Expr& low) {
      return low.extent().free_axes().empty() && simplify(index == high * low.extent() + low).is(true);
    };
    return is_digits(axes[0], axes[1]) || is_digits(axes[1], axes[0]);
  }

  void pin_what_is_injective() {
    for (size_t before = SIZE_MAX; before != pinned_.size();) {
      before = pinned_.size();
      for (const Expr& index : placed_.indices) {
        if (is_injective(index)) pinned_ = unite(pinned_, index.free_axes());
      }
    }
  }

  /// Gives index `n` an axis of its own, over the whole of the tensor's extent.
  Expr take_over(size_t n, const std::string& name) {
    return pinned_.emplace_back(new_axis(name, shape_[n]));
  }

  /// Solves an index for an axis that moves it by one. A long axis is preferred, so that short ones are
  /// summed.
  bool solve(size_t n) {
    const Expr index = placed_.indices[n];
    Expr best;
    for (const Expr& axis : loose_axes(index)) {
      const auto is_shaped = [&](const Expr& other) { return other.extent().depends_on(axis); };
      if (std::abs(slope(index, axis).value_or(0)) != 1 || std::ranges::any_of(placed_.term.axes, is_shaped))
        continue;
      if (!best.defined() || is_short(best, algorithm_) || !is_short(axis, algorithm_)) best = axis;
    }
    if (!best.defined()) return false;
    const int64_t sign = *slope(index, best);
    const Expr own = take_over(n, best.name() + "_at");
    replace(best, {own}, simplify((own - (index - best * sign)) * sign));
    return true;
  }

  void search(size_t n) {
    const Expr own = take_over(n, "entry");
    Term& term = placed_.term;
    term.axes.push_back(own);
    term.mask = term.mask && std::exchange(placed_.indices[n], own) == own;
    placed_.searches = true;
  }

  Placed placed_;
  const Exprs& shape_;
  const Algorithm& algorithm_;
  /// The axes whose positions follow from the element that is reached.
  Exprs pinned_;
};

}  // namespace

Placed invert_indices(Exprs indices, const Exprs& shape, Term term, const Algorithm& algorithm) {
  return Inverter(std::move(indices), shape, std::move(term), algorithm).invert();
}

}  // namespace attnc::gradient
