#include "attnc/codegen/gradient/invert_indices.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::gradient {
namespace {

/// Whether `index` tells the positions of `axes`, given those of its others.
bool is_injective(const Expr& index, const Exprs& axes, const Algorithm& algorithm) {
  if (axes.size() == 1) return index.same(axes[0]);
  if (axes.size() != 2) return false;
  const auto runs = packed_runs(axes[1].extent(), algorithm);
  if (runs && runs->axis.same(axes[0])) return simplify(index == runs->start + axes[1]).is(true);
  const auto is_digits = [&](const Expr& high, const Expr& low) {
    return low.extent().free_axes().empty() && simplify(index == high * low.extent() + low).is(true);
  };
  return is_digits(axes[0], axes[1]) || is_digits(axes[1], axes[0]);
}

bool divides_an_axis(const Expr& e, const Algorithm& algorithm) {
  return (e.op() == Op::Div || e.op() == Op::Mod) && e[0].op() == Op::Axis &&
         is_short(Axis("size", e[1]), algorithm) && range_of(e[1]).high > 0;
}

bool reads_along(const Expr& index, const Exprs& axes) {
  return any_node(
      index, [&](const Expr& e) { return e.op() == Op::Read && !intersect(e.free_axes(), axes).empty(); });
}

/// The axis to solve an index for, if any. Every element then tries all positions of the index's other axes,
/// which costs no more than the reads did only if the solved axis is about as long as the tensor.
Expr solvable_axis(const Placed& placed, const Expr& index) {
  const Algorithm& algorithm = *placed.algorithm;
  const Exprs loose = subtract(index.free_axes(), placed.pinned());
  const bool needs_long = !long_axes(loose, algorithm).empty() || reads_along(index, loose);
  Expr best;
  for (const Expr& axis : loose) {
    const auto is_shaped = [&](const Expr& other) { return other.extent().depends_on(axis); };
    const int64_t step = std::abs(slope(index, axis).value_or(0));
    if (step == 0 || (step > 1 && loose.size() > 1) || std::ranges::any_of(placed.term.axes, is_shaped))
      continue;
    if (!needs_long || !is_short(axis, algorithm)) best = axis;
  }
  return best;
}

}  // namespace

Exprs Placed::pinned() const {
  Exprs found;
  for (size_t before = SIZE_MAX; before != found.size();) {
    before = found.size();
    for (const Expr& index : indices) {
      if (is_injective(index, subtract(index.free_axes(), found), *algorithm))
        found = unite(found, index.free_axes());
    }
  }
  return found;
}

std::vector<size_t> Placed::tangled() const {
  const Exprs known = pinned();
  std::vector<size_t> places;
  for (size_t n = 0; n < indices.size(); ++n) {
    if (!subtract(indices[n].free_axes(), known).empty()) places.push_back(n);
  }
  return places;
}

Expr Placed::new_axis(const std::string& name, const Expr& extent) const {
  const Expr axis = Expr::make(Op::Axis, Type::Int, {simplify(extent)}, name);
  const auto is_it = [&](const Expr& e) { return e.same(axis); };
  const bool is_taken =
      contains(term.axes, axis) || any_node(term.value, is_it) || any_node(term.mask, is_it);
  return is_taken ? new_axis(name + "2", extent) : axis;
}

void Placed::substitute(const ExprMap<Expr>& values) {
  const auto change = [&](Expr& e) { e = simplify(attnc::substitute(e, values)); };
  std::ranges::for_each(term.axes, change);
  change(term.value);
  change(term.mask);
  std::ranges::for_each(indices, change);
}

void Placed::replace(const Expr& axis, const Exprs& others, const Expr& value, ExprMap<Expr> known) {
  known[axis] = value;
  const Expr is_inside = 0 <= value && value < axis.extent();
  const auto place =
      term.axes.erase(std::ranges::find_if(term.axes, [&](const Expr& e) { return e.same(axis); }));
  term.axes.insert(place, others.begin(), others.end());
  substitute(known);
  term.mask = simplify(term.mask && is_inside);
}

Exprs Placed::factor(const Expr& axis, const Expr& size, const Expr& groups) {
  const Expr& extent = axis.extent();
  const bool is_whole = !groups.defined() && extent.op() == Op::Mul && contains(extent.operands(), size);
  const Expr count = is_whole ? extent[extent[0].same(size) ? 1 : 0] : ceil_div(extent, size);
  const Expr group = new_axis(axis.name() + "_group", groups.defined() ? groups : count);
  const Expr member = new_axis(axis.name() + "_member", size);
  replace(axis, {group, member}, group * size + member, {{axis / size, group}, {axis % size, member}});
  // Whole groups need no test that a member exists, which no later pass could prove for a ragged axis.
  const Expr position = group * size + member;
  if (is_whole)
    term.mask = all_of(subtract(flatten(term.mask, Op::And),
                                flatten(simplify(0 <= position && position < extent), Op::And)));
  return {group, member};
}

ExprMap<Expr> Placed::factor_divisions() {
  ExprMap<Expr> members;
  const auto split = [&](const Expr& division, const Expr& groups) {
    const Exprs axes = factor(division[0], division[1], groups);
    members[axes[0]] = axes[1];
  };
  for (const Op op : {Op::Div, Op::Mod}) {
    for (size_t n = 0; n < indices.size(); ++n) {
      const Expr index = indices[n];
      if (index.op() == op && divides_an_axis(index, *algorithm))
        split(index, op == Op::Div ? shape[n] : Expr());
    }
  }
  // Inside an index, a division matters where it picks an entry of a table, or a row of an image.
  for (const size_t n : tangled()) {
    const auto is_wanted = [&](const Expr& e) {
      return divides_an_axis(e, *algorithm) && contains(term.axes, e[0]) && !contains(pinned(), e[0]) &&
             (!is_short(e[0], *algorithm) || reads_along(indices[n], {e[0]}));
    };
    for (const Expr& division : collect(indices[n], is_wanted)) {
      if (contains(term.axes, division[0])) split(division, {});
    }
  }
  return members;
}

void Placed::solve() {
  for (size_t n = 0; n < indices.size(); ++n) {
    const Expr index = indices[n];
    const Expr axis = solvable_axis(*this, index);
    if (!axis.defined()) continue;
    const int64_t step = *slope(index, axis);
    const Expr own = new_axis(axis.name() + "_at", shape[n]);
    const Expr distance = simplify((own - (index - axis * step)) * (step < 0 ? -1 : 1));
    replace(axis, {own}, simplify(distance / std::abs(step)), {{index, own}});
    term.mask = simplify(term.mask && distance % std::abs(step) == 0);
  }
}

void Placed::search() {
  for (const size_t n : tangled()) {
    const Expr own = new_axis("entry", shape[n]);
    term.axes.push_back(own);
    term.mask = term.mask && std::exchange(indices[n], own) == own;
  }
}

}  // namespace attnc::gradient
