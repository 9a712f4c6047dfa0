#include "attnc/codegen/tile/accumulators.h"

#include <algorithm>

#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/addends.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

Expr without(const Expr& mask, const Expr& known) {
  return all_of(subtract(flatten(mask, Op::And), flatten(known, Op::And)));
}

/// Whether a softmax's scores have an added term, such as a bias, which can put whole steps far below the
/// row maximum.
bool has_offset(const Reduction& reduction) {
  return reduction.op == Op::Softmax && (reduction.value.op() == Op::Add || reduction.value.op() == Op::Sub);
}

}  // namespace

Accumulators::Accumulators(TileBuilder& builder, const Exprs& reductions, std::vector<SideSum> side_sums)
    : builder_(builder), side_sums_(std::move(side_sums)) {
  for (const Expr& node : reductions) {
    Entry entry{node, Reduction::of(node)};
    const Exprs axes = node.free_axes();
    if (node.op() == Op::Softmax) {
      entry.maximum = RowMaximum::make(builder_, axes);
      entry.total = builder_.map("row_sum", 0.0, axes);
    } else if (node.op() == Op::TopK) {
      entry.ranking = std::make_unique<Ranking>(builder_, node);
      entry.total = entry.ranking->positions();
    } else {
      entry.total = builder_.map("acc", node.op() == Op::Sum ? 0.0 : -kInfinity, axes);
    }
    entries_.push_back(std::move(entry));
  }
}

Exprs Accumulators::tiles() const {
  Exprs state;
  for (const Entry& entry : entries_) {
    if (entry.maximum) state.push_back(entry.maximum->tile());
    if (entry.ranking) state.push_back(entry.ranking->values());
    state.push_back(entry.total);
  }
  return state;
}

bool Accumulators::skips_zero_weights() const {
  // Such steps may run backwards, and a ranking settles ties by their order.
  const auto ranks = [](const Entry& entry) { return entry.ranking != nullptr; };
  return builder_.strategy().skips_zero_weights && std::ranges::none_of(entries_, ranks) &&
         std::ranges::any_of(entries_, [](const Entry& entry) { return has_offset(entry.reduction); });
}

Expr Accumulators::common_mask() const {
  Exprs terms = flatten(entries_[0].reduction.where, Op::And);
  for (const Entry& entry : entries_) terms = intersect(terms, flatten(entry.reduction.where, Op::And));
  return all_of(terms);
}

void Accumulators::end_stream() {
  for (Entry& entry : entries_) {
    if (entry.maximum) entry.owed = entry.maximum->end_stream();
    if (!entry.owed.is(1)) builder_.assign(entry.total, entry.total * entry.owed);
  }
}

void Accumulators::settle() {
  for (Entry& softmax : entries_) {
    const Expr owed = std::exchange(softmax.owed, 1.0);
    for (const Entry& entry : entries_) {
      if (!owed.is(1) && entry.reduction.softmax.same(softmax.node))
        builder_.assign(entry.total, entry.total * owed);
    }
  }
}

void Accumulators::step(const ExprMap<Expr>& at, const Expr& over, const Expr& unmasked) {
  const Expr common = common_mask();
  const auto here = [&](const Expr& e) { return simplify(substitute(e, at)); };
  ExprMap<Rescaling> softmaxes;
  for (Entry& entry : entries_) {
    const Reduction& reduction = entry.reduction;
    if (reduction.op == Op::Softmax) {
      const Expr own = here(select(without(reduction.where, common), reduction.value, -kInfinity));
      const Expr score = entry.maximum->score_tile(own, unite(entry.total.operands(), {over}));
      hide(builder_, {{score, -kInfinity}}, here(common), unmasked);
      softmaxes[entry.node] = add_weights(entry, {entry.maximum->take_in(score, over)}, over);
    } else if (entry.ranking) {
      const Expr own = here(without(reduction.where, common));
      const Expr candidates = entry.ranking->candidates(here(reduction.value), own, over);
      hide(builder_, {{candidates, -kInfinity}}, here(common), unmasked);
      entry.ranking->take_in(candidates, to_real(here(reduction.axes[0])));
    } else if (reduction.softmax.defined()) {
      const Rescaling& scale = softmaxes.at(reduction.softmax);
      builder_.when(scale.matters, [&] { step_weighted(entry, at, over, scale); });
    }
  }
  step_plain(at, over, unmasked);
}

/// If no weight is left in a step, the maximum did not rise either, so the step changes no sum.
Accumulators::Rescaling Accumulators::add_weights(const Entry& entry, Rescaling scale, const Expr& over) {
  if (!has_offset(entry.reduction) || !skips_zero_weights()) {
    builder_.reduce(entry.total, Op::Sum, over, scale.weight, entry.total * scale.keep);
    return scale;
  }
  Expr added = builder_.tile("added", entry.total.operands());
  builder_.reduce(added, Op::Sum, over, scale.weight);
  builder_.assign(entry.total, entry.total * scale.keep + added);
  while (!added.operands().empty()) {
    const Exprs& axes = added.operands();
    Expr fewer = builder_.tile("all_added", {axes.begin(), axes.end() - 1});
    builder_.reduce(fewer, Op::Sum, axes.back(), added);
    added = std::move(fewer);
  }
  scale.matters = added != 0.0;
  return scale;
}

/// A hidden position weighs 0, but what is computed for it may be NaN, as log(i - j) is for j > i. So the
/// factors that vary by row are dropped with the weight, and the others are left free to be a dot's operand.
void Accumulators::step_weighted(const Entry& entry, const ExprMap<Expr>& at, const Expr& over,
                                 const Rescaling& scale) {
  const Reduction& reduction = entry.reduction;
  const auto here = [&](const Expr& e) { return simplify(substitute(e, at)); };
  Expr visible = here(without(reduction.where, reduction.softmax[2]));
  Exprs masked = {scale.weight};
  Exprs spared;
  for (const Expr& factor : flatten(here(reduction.value), Op::Mul))
    (!reduction.where.is(true) && factor.depends_on(builder_.kernel().row) ? masked : spared)
        .push_back(factor);
  if (masked.size() > 1) visible = visible && scale.weight != 0.0;
  const Expr term = select(visible, product_of(masked, Type::Real), 0.0) * product_of(spared, Type::Real);
  builder_.reduce(entry.total, Op::Sum, over, term, entry.total * scale.keep);
}

void Accumulators::step_plain(const ExprMap<Expr>& at, const Expr& over, const Expr& unmasked) {
  const auto here = [&](const Expr& e) { return simplify(substitute(e, at)); };
  const Expr common = common_mask();
  const Expr& row = builder_.kernel().row;
  std::vector<Addend> addends;
  for (const Entry& entry : entries_) {
    const Reduction& reduction = entry.reduction;
    if (reduction.op == Op::Softmax || reduction.softmax.defined() || entry.ranking) continue;
    addends.push_back({entry.total, entry.total, reduction.op, over, row, here(reduction.value),
                       here(without(reduction.where, common))});
  }
  std::vector<Store> additions;
  for (const auto& [target, value, where, first_overwrites] : side_sums_) {
    if (target.depends_on(row)) {
      addends.push_back(
          {here(target), here(target), Op::Sum, {}, row, here(value), here(without(where, common))});
      continue;
    }
    const Expr part = builder_.tile(target.name() + "_part", here(target).free_axes());
    addends.push_back({part, {}, Op::Sum, row, over, here(value), here(without(where, common))});
    additions.push_back({here(target), part});
  }
  take_in(builder_, addends, here(common), unmasked);
  for (const auto& [target, part] : additions) {
    if (builder_.strategy().side_sums == Strategy::Sharing::OneTask) {
      builder_.assign(target, target + part);
    } else {
      builder_.block().emplace_back(Copy{{target, part}}).as<Copy>()->adds =
          side_sums_[0].first_overwrites ? simplify(builder_.kernel().row_tile > 0) : true;
    }
  }
}

void Accumulators::merge(const ExprMap<Expr>& other, const Expr& over) {
  const auto join = [&](const Expr& target, Op op, const Expr& own, const Expr& theirs) {
    builder_.reduce(target, op, over, theirs, own);
  };
  ExprMap<Rescaling> softmaxes;
  for (const Entry& entry : entries_) {
    const Expr& theirs = other.at(entry.total);
    if (entry.ranking) {
      entry.ranking->take_in(entry.ranking->candidates(other.at(entry.ranking->values()), true, over),
                             theirs);
      continue;
    }
    if (entry.maximum) {
      const Expr& own = entry.maximum->tile();
      const Expr raised = builder_.tile("new_max", own.operands());
      join(raised, Op::MaxOver, own, other.at(own));
      softmaxes[entry.node] = {entry.maximum->raise(raised, other.at(own))};
    }
    const Expr& softmax = entry.maximum ? entry.node : entry.reduction.softmax;
    if (softmax.defined()) {
      const Rescaling& scale = softmaxes.at(softmax);
      join(entry.total, Op::Sum, entry.total * scale.keep, theirs * scale.weight);
    } else {
      join(entry.total, entry.node.op(), entry.total, theirs);
    }
  }
}

ExprMap<Expr> Accumulators::finish() {
  ExprMap<Expr> values;
  ExprMap<Expr> norms;
  for (const Entry& entry : entries_) {
    if (entry.ranking) {
      values[entry.node] = entry.ranking->finish();
      continue;
    }
    if (!entry.maximum) {
      const Expr& softmax = entry.reduction.softmax;
      // An empty row is zero even if a hidden position has put NaN into its sum.
      values[entry.node] = softmax.defined()
                               ? select(norms.at(softmax) == 0.0, 0.0, entry.total * norms.at(softmax))
                               : entry.total;
      continue;
    }
    const Expr& maximum = entry.maximum->tile();
    Expr keep = entry.owed;
    if (const Expr& sink = entry.node[3]; !sink.is(-kInfinity)) {
      const auto scale = entry.maximum->raise(builder_.map("new_max", max(maximum, sink)), sink);
      builder_.assign(entry.total, entry.total * scale.keep + scale.weight);
      keep = keep * scale.keep;
    }
    const Expr empty = entry.total == 0.0;
    norms[entry.node] = builder_.map("norm", select(empty, 0.0, keep / entry.total));
    values[Expr::make(Op::SoftmaxMax, Type::Real, {entry.node})] = select(empty, -kInfinity, maximum);
    values[Expr::make(Op::SoftmaxSum, Type::Real, {entry.node})] = entry.total;
  }
  return values;
}

}  // namespace attnc
