#include "attnc/codegen/tile/accumulators.h"

#include <algorithm>
#include <limits>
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
/// peak.
bool has_offset(const Reduction& reduction) {
  return reduction.op == Op::Softmax && (reduction.value.op() == Op::Add || reduction.value.op() == Op::Sub);
}

}  // namespace

Accumulators::Accumulators(TileBuilder& builder, const Exprs& reductions, std::vector<SideSum> side_sums,
                           DType real)
    : builder_(builder),
      lowest_(real == DType::F64 ? std::numeric_limits<double>::lowest()
                                 : std::numeric_limits<float>::lowest()),
      side_sums_(std::move(side_sums)) {
  for (const Expr& node : reductions) {
    Entry entry{node, Reduction::of(node)};
    const Exprs axes = node.free_axes();
    if (node.op() == Op::Softmax) {
      entry.peak = builder_.map("peak", lowest_, axes);
      if (builder_.on_gpu() && builder_.is_coarse()) entry.highest = builder_.map("highest", lowest_, axes);
      entry.total = builder_.map("total", 0.0, axes);
    } else {
      entry.total = builder_.map("acc", node.op() == Op::Sum ? 0.0 : -kInfinity, axes);
    }
    entries_.push_back(std::move(entry));
  }
}

Exprs Accumulators::tiles() const {
  Exprs state;
  for (const Entry& entry : entries_) {
    if (entry.peak.defined()) state.push_back(entry.peak);
    state.push_back(entry.total);
  }
  return state;
}

bool Accumulators::skips_weightless_steps() const {
  // The warps of a block would have to agree on it, which costs more than it saves.
  return !builder_.on_gpu() &&
         std::ranges::any_of(entries_, [](const Entry& entry) { return has_offset(entry.reduction); });
}

Expr Accumulators::common_mask() const {
  Exprs terms = flatten(entries_[0].reduction.where, Op::And);
  for (const Entry& entry : entries_) terms = intersect(terms, flatten(entry.reduction.where, Op::And));
  return all_of(terms);
}

Accumulators::Rescaling Accumulators::raise_peak(const Entry& entry, const Expr& new_peak,
                                                 const Expr& incoming) {
  const Expr& scale = entry.deferred_scale;
  const Expr keep = builder_.map(
      "keep", scale.defined() ? fused_rescaling(entry.peak, new_peak, scale) : decay(entry.peak - new_peak));
  builder_.assign(entry.peak, new_peak);
  return {keep, builder_.map("weight", scale.defined() ? fused_decay(incoming, new_peak, scale)
                                                       : decay(incoming - new_peak))};
}

/// The largest score is the largest sum times the scale only if that is positive. Any other is applied at
/// once.
Expr Accumulators::score_tile(Entry& entry, const Expr& score, const Exprs& axes) {
  if (!entry.highest.defined()) return builder_.map("score", score, axes);
  constexpr double kTiny = 0x1p-100;
  const Expr flat = builder_.flatten_reductions(score);
  const auto is_tile = [&](const Expr& e) { return builder_.kernel().is_tile(e); };
  const bool is_scaled = flat.op() == Op::Mul && flat[1].free_axes().empty() && !any_node(flat[1], is_tile);
  const Expr scale = is_scaled ? flat[1] : 1.0;
  Expr tile = builder_.map("score", is_scaled ? flat[0] : flat, axes);
  builder_.when(!(scale > kTiny), [&] { builder_.assign(tile, tile * scale); });
  entry.deferred_scale = simplify(select(scale > kTiny, scale, 1.0));
  return tile;
}

Expr Accumulators::next_peak(const Entry& entry, const Expr& score, const Expr& over) {
  if (!entry.highest.defined()) {
    Expr new_peak = builder_.tile("new_peak", entry.peak.operands());
    builder_.reduce(new_peak, Op::MaxOver, over, score, entry.peak);
    return new_peak;
  }
  // Weights stay below e^4, which leaves f16 plenty of room.
  constexpr double kSlack = 4;
  builder_.reduce(entry.highest, Op::MaxOver, over, score, entry.highest);
  return builder_.map("new_peak", select((entry.highest - entry.peak) * entry.deferred_scale > kSlack,
                                         entry.highest, entry.peak));
}

void Accumulators::end_stream() {
  for (Entry& entry : entries_) {
    const Expr scale = std::exchange(entry.deferred_scale, {});
    if (!scale.defined()) continue;
    const Expr keep =
        builder_.map("keep", decay((entry.peak - entry.highest) * scale) / fused_excess(entry.peak, scale));
    builder_.assign(entry.peak,
                    select(entry.highest == lowest_, lowest_, max(lowest_, entry.highest * scale)));
    builder_.assign(entry.total, entry.total * keep);
    entry.owed = keep;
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
      const Expr score = score_tile(entry, own, unite(entry.peak.operands(), {over}));
      hide(builder_, {{score, -kInfinity}}, here(common), unmasked);
      softmaxes[entry.node] =
          add_weights(entry, raise_peak(entry, next_peak(entry, score, over), score), over);
    } else if (reduction.softmax.defined()) {
      const Rescaling& scale = softmaxes.at(reduction.softmax);
      builder_.when(scale.matters, [&] { step_weighted(entry, at, over, scale); });
    }
  }
  step_plain(at, over, unmasked);
}

/// If no weight is left in a step, the peak did not rise either, so the step changes no sum.
Accumulators::Rescaling Accumulators::add_weights(const Entry& entry, Rescaling scale, const Expr& over) {
  if (!has_offset(entry.reduction) || !skips_weightless_steps()) {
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
    if (reduction.op == Op::Softmax || reduction.softmax.defined()) continue;
    addends.push_back({entry.total, entry.total, reduction.op, over, row, here(reduction.value),
                       here(without(reduction.where, common))});
  }
  std::vector<Store> additions;
  for (const auto& [target, value, where] : side_sums_) {
    const Expr part = builder_.tile(target.name() + "_part", here(target).free_axes());
    addends.push_back({part, {}, Op::Sum, row, over, here(value), here(without(where, common))});
    additions.push_back({here(target), here(target) + part});
  }
  take_in(builder_, addends, here(common), unmasked);
  for (const auto& [target, value] : additions) builder_.assign(target, value);
}

void Accumulators::merge(const ExprMap<Expr>& other, const Expr& over) {
  const auto join = [&](const Expr& target, Op op, const Expr& own, const Expr& theirs) {
    builder_.reduce(target, op, over, theirs, own);
  };
  ExprMap<Rescaling> softmaxes;
  for (const Entry& entry : entries_) {
    const Expr& theirs = other.at(entry.total);
    if (entry.peak.defined()) {
      const Expr new_peak = builder_.tile("new_peak", entry.peak.operands());
      join(new_peak, Op::MaxOver, entry.peak, other.at(entry.peak));
      softmaxes[entry.node] = raise_peak(entry, new_peak, other.at(entry.peak));
    }
    const Expr& softmax = entry.peak.defined() ? entry.node : entry.reduction.softmax;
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
    if (!entry.peak.defined()) {
      const Expr& softmax = entry.reduction.softmax;
      // An empty row is zero even if a hidden position has put NaN into its sum.
      values[entry.node] = softmax.defined()
                               ? select(norms.at(softmax) == 0.0, 0.0, entry.total * norms.at(softmax))
                               : entry.total;
      continue;
    }
    Expr keep = entry.owed;
    if (const Expr& sink = entry.node[3]; !sink.is(-kInfinity)) {
      const Rescaling scale = raise_peak(entry, builder_.map("new_peak", max(entry.peak, sink)), sink);
      builder_.assign(entry.total, entry.total * scale.keep + scale.weight);
      keep = keep * scale.keep;
    }
    const Expr empty = entry.total == 0.0;
    norms[entry.node] = builder_.map("norm", select(empty, 0.0, keep / entry.total));
    values[Expr::make(Op::SoftmaxMax, Type::Real, {entry.node})] = select(empty, -kInfinity, entry.peak);
    values[Expr::make(Op::SoftmaxSum, Type::Real, {entry.node})] = entry.total;
  }
  return values;
}

}  // namespace attnc
