#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/gradient/scatter.h"
#include "attnc/dsl/ops.h"

namespace attnc::gradient {
namespace {

/// The positions of some axes as the digits of one number, the first axis leading.
class Digits {
 public:
  Digits(Exprs axes, const Algorithm& algorithm) : axes_(std::move(axes)) {
    for (const Expr& axis : axes_) {
      radices_.push_back(room_for(axis, algorithm));
      number = simplify(number * radices_.back() + axis);
    }
    count = simplify(product_of(radices_, Type::Int));
  }

  /// Each axis's position in the number `n`.
  ExprMap<Expr> positions_in(Expr n) const {
    ExprMap<Expr> positions;
    for (size_t place = axes_.size(); place-- > 0;) {
      positions[axes_[place]] = place == 0 ? n : n % radices_[place];
      n = n / radices_[place];
    }
    return positions;
  }

  Expr number = 0;
  /// Every number is below this.
  Expr count;

 private:
  Exprs axes_;
  Exprs radices_;
};

/// The most positions that `axes` have together. Runs that are packed end to end share their total.
Expr most_positions(const Exprs& axes, const Algorithm& algorithm) {
  Exprs counted = axes;
  Exprs counts;
  for (const Expr& axis : axes) {
    const auto runs = packed_runs(axis.extent(), algorithm);
    if (!runs || !contains(counted, runs->axis)) continue;
    counts.push_back(runs->total);
    counted = subtract(counted, {axis, runs->axis});
  }
  for (const Expr& axis : counted) counts.push_back(max(room_for(axis, algorithm), 0));
  return simplify(product_of(counts, Type::Int));
}

/// Defines a sort, unless the keys' gradient has just done that for the values'. Gives its two funcs.
std::pair<FuncDecl, FuncDecl> define_sort(FuncDecl starts, FuncDecl order, const Ledger& ledger) {
  const auto same = std::ranges::find_if(ledger.funcs, [&](const FuncDecl& func) {
    return func.placement == Placement::Starts && func.value.same(starts.value) &&
           std::ranges::equal(func.indices, starts.indices, &Expr::same) &&
           std::ranges::equal(func.shape, starts.shape, &Expr::same);
  });
  if (same != ledger.funcs.end()) return {same[0], same[1]};
  starts.name = ledger.names.fresh("first_reader");
  order.name = ledger.names.fresh("readers");
  ledger.funcs.insert(ledger.funcs.end(), {starts, order});
  return {starts, order};
}

Expr element_at(const FuncDecl& list, const Expr& position) {
  Exprs indices = list.indices;
  indices.back() = position;
  return list.element().with(indices);
}

}  // namespace

std::optional<BlockIndex> as_block(const Placed& placed, size_t index) {
  const Expr& whole = placed.indices[index];
  for (const Expr& axis : subtract(whole.free_axes(), free_axes(subtract(placed.indices, {whole})))) {
    if (!is_short(axis, *placed.algorithm) || slope(whole, axis) != 1) continue;
    const Expr& size = axis.extent();
    const Expr first = simplify(whole - axis);
    if (size.is_const() && simplify(first % size).is(0)) return BlockIndex{simplify(first / size), axis};
    if (first.op() == Op::Mul && contains(first.operands(), size))
      return BlockIndex{first[first[0].same(size) ? 1 : 0], axis};
  }
  return std::nullopt;
}

void list_readers(Placed& placed, const Ledger& ledger, const Expr& slab) {
  const Algorithm& algorithm = ledger.forward;
  Term& term = placed.term;
  const Exprs pinned = slab.defined() ? unite(placed.pinned(), {slab}) : placed.pinned();
  // Each tangled index gets an axis of entries, which are its elements or its blocks.
  Exprs entries;
  Exprs keys;
  ExprMap<Expr> values;
  ExprMap<Expr> key_of;
  Expr is_listed = true;
  for (const size_t n : placed.tangled()) {
    const std::optional<BlockIndex> block = as_block(placed, n);
    const Expr size = block ? block->member.extent() : 1;
    const Expr key = block ? block->block : placed.indices[n];
    const Expr entry = placed.new_axis("entry", ceil_div(placed.shape[n], size));
    term.axes.insert(term.axes.begin(), entry);
    entries.push_back(values[key] = entry);
    keys.push_back(key_of[entry] = key);
    values[placed.indices[n]] = block ? entry * size + block->member : entry;
    is_listed = is_listed && 0 <= key && key < entry.extent();
  }
  const Exprs axes = intersect(term.axes, free_axes(keys));
  const Exprs outer = intersect(axes, pinned);
  const Exprs listed = subtract(axes, pinned);
  // What the mask says of whole readers is settled here, and keeps them off the lists.
  Exprs conditions = flatten(term.mask, Op::And);
  std::erase_if(conditions, [&](const Expr& condition) {
    const bool is_settled = subtract(condition.free_axes(), axes).empty() && !has_reduction(condition);
    if (is_settled) is_listed = is_listed && condition;
    return is_settled;
  });
  term.mask = all_of(conditions);

  const Digits entry(entries, algorithm);
  const Digits reader(listed, algorithm);
  const Expr room = most_positions(listed, algorithm);
  FuncDecl sort{.dtype = DType::I64,
                .indices = outer,
                .value = simplify(select(is_listed, substitute(entry.number, key_of), -1)),
                .is_backward = true};
  sort.indices.push_back(reader.number);
  for (const Expr& axis : outer) sort.shape.push_back(room_for(axis, algorithm));
  const auto list = [&](Placement placement, const Expr& length, const Domain& domain) {
    FuncDecl func = sort;
    func.placement = placement;
    func.shape.push_back(length);
    func.domain = domain;
    return func;
  };
  const auto [starts, order] =
      define_sort(list(Placement::Starts, entry.count + 1, Domain::offsets(room)),
                  list(Placement::Sorted, room, Domain::index(reader.count)), ledger);

  // Short axes that are summed too, such as a block's queries, join the list, so that its steps fill tiles.
  Exprs joined = placed.unused_axes();
  std::erase_if(joined, [&](const Expr& axis) {
    return contains(entries, axis) || !is_short(axis, algorithm) || is_inner(axis, term, algorithm);
  });
  const Digits within(joined, algorithm);
  const Expr first = element_at(starts, entry.number);
  const Expr turn = placed.new_axis("reader", (element_at(starts, entry.number + 1) - first) * within.count);
  values.merge(within.positions_in(turn % within.count));
  values.merge(reader.positions_in(element_at(order, first + turn / within.count)));
  term.axes = unite(unite(unite(outer, entries), {turn}), subtract(term.axes, unite(listed, joined)));
  placed.substitute(values);
}

}  // namespace attnc::gradient
