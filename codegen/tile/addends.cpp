#include "attnc/codegen/tile/addends.h"

#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

/// An addend's value as `term * operand`. The mask goes on the term, which leaves the operand free to be a
/// dot's.
struct Factored {
  Expr term;
  Expr operand;
  double hidden;
};

Factored factor(const Addend& addend, const Expr& visible, TileBuilder& builder) {
  const Expr last = addend.total.operands().empty() ? addend.across : addend.total.operands().back();
  const bool can_part = addend.op == Op::Sum && !(visible && addend.where).depends_on(last);
  Exprs masked;
  Exprs spared;
  for (const Expr& e : flatten(addend.value, Op::Mul))
    (can_part && e.depends_on(last) && !e.depends_on(addend.across) ? spared : masked).push_back(e);
  const double hidden = addend.op == Op::Sum ? 0 : -kInfinity;
  return {simplify(builder.flatten_reductions(select(addend.where, product_of(masked, Type::Real), hidden))),
          product_of(spared, Type::Real), hidden};
}

/// Whether a tile in memory costs less than computing `e` twice.
bool is_worth_a_tile(const Expr& e) {
  return e.type() == Type::Real && e.free_axes().size() > 1 && any_node(e, [](const Expr& part) {
           return (part.op() >= Op::Exp && part.op() <= Op::Uniform) ||
                  (part.op() >= Op::Log1p && part.op() <= Op::Pow);
         });
}

/// The largest costly parts that two terms have in common.
Exprs shared_parts(const std::vector<Factored>& factored) {
  Exprs shared;
  ExprSet earlier;
  for (const Factored& one : factored) {
    shared = unite(
        shared, collect(one.term, [&](const Expr& e) { return earlier.contains(e) && is_worth_a_tile(e); }));
    visit(one.term, [&](const Expr& e) { return earlier.insert(e).second; });
  }
  return shared;
}

/// The addends whose maps all come before their sums: every one, or else those with one term. Then a term
/// goes before any that is made from it. With roles, side sums, which are listed last and have furthest to
/// go, come first.
std::vector<std::vector<size_t>> batches_of(const std::vector<Factored>& factored, const Strategy& strategy) {
  const bool is_by_term = strategy.starts_dots_early;
  std::vector<std::vector<size_t>> batches;
  for (size_t n = 0; n < factored.size(); ++n) {
    const auto is_its_term = [&](const Expr& e) { return e.same(factored[n].term); };
    auto batch = std::ranges::find_if(batches, [&](const std::vector<size_t>& other) {
      return !is_by_term || any_node(factored[other[0]].term, is_its_term);
    });
    if (batch == batches.end() || (is_by_term && !is_its_term(factored[batch->front()].term)))
      batch = batches.emplace(batch);
    batch->insert(strategy.has_roles ? batch->begin() : batch->end(), n);
  }
  return batches;
}

/// Gives tiles to terms, and first to the shared parts inside them.
class TermTiles {
 public:
  TermTiles(TileBuilder& builder, Exprs shared) : builder_(builder), shared_(std::move(shared)) {}

  bool is_shared(const Expr& e) const { return contains(shared_, e); }

  Expr with_shared_parts(const Expr& root) {
    return rewrite(root, [&](const Expr& e) {
      return is_shared(e) && !e.same(root) ? tile_of(e, {}, "common") : Expr();
    });
  }

  Expr tile_of(const Expr& e, const Exprs& axes, const std::string& hint) {
    const auto found = tiles_.find(e);
    if (found != tiles_.end() && subtract(axes, found->second.operands()).empty()) return found->second;
    const Expr tile = builder_.map(hint, with_shared_parts(e), axes);
    return tiles_[e] = tile;
  }

 private:
  TileBuilder& builder_;
  Exprs shared_;
  ExprMap<Expr> tiles_;
};

}  // namespace

void hide(TileBuilder& builder, const std::vector<Hidden>& tiles, const Expr& visible, const Expr& unmasked) {
  if (visible.is(true) || tiles.empty()) return;
  builder.when(!unmasked, [&] {
    for (const auto& [tile, value] : tiles) builder.assign(tile, select(visible, tile, value));
  });
}

void take_in(TileBuilder& builder, const std::vector<Addend>& addends, const Expr& visible,
             const Expr& unmasked) {
  std::vector<Factored> factored;
  for (const Addend& addend : addends) factored.push_back(factor(addend, visible, builder));
  TermTiles tiles(builder, shared_parts(factored));
  for (const std::vector<size_t>& batch : batches_of(factored, builder.strategy())) {
    std::vector<Hidden> masked;
    for (const size_t n : batch) {
      auto& [term, operand, hidden] = factored[n];
      if (visible.is(true) && !tiles.is_shared(term) && (operand.is(1) || !is_worth_a_tile(term))) {
        term = tiles.with_shared_parts(term);
        continue;
      }
      const Exprs axes =
          addends[n].over.defined() ? unite(visible.free_axes(), {addends[n].over}) : visible.free_axes();
      term = tiles.tile_of(term, axes, "term");
      const auto earlier = std::ranges::find_if(
          masked, [&](const Hidden& other) { return other.tile.same(factored[n].term); });
      if (earlier != masked.end() && earlier->value == hidden) continue;
      if (earlier != masked.end()) term = builder.map("term", term);
      masked.push_back({term, hidden});
    }
    hide(builder, masked, visible, unmasked);
    for (const size_t n : batch) {
      const Addend& addend = addends[n];
      builder.reduce(addend.total, addend.op, addend.over, factored[n].term * factored[n].operand,
                     addend.initial);
    }
  }
}

}  // namespace attnc
