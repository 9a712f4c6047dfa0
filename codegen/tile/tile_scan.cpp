#include "attnc/codegen/tile/tile_scan.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

using Rank = TileBuilder::Rank;

/// A sum of up to this many terms is written out, which leaves a map that any threads can share.
constexpr int64_t kLongestWrittenOut = 8;

class ScanTiler {
 public:
  ScanTiler(const Stage& stage, const Recurrence& scan, const ExprMap<Expr>& positions, TileBuilder& builder)
      : stage_(stage), scan_(scan), positions_(positions), builder_(builder), time_(here(scan.time())) {}

  void build(int64_t chunk) {
    const Expr element = here(scan_.update.target);
    state_ = builder_.tile(scan_.name() + "_tile", subtract(element.free_axes(), {time_}));
    builder_.assign(state_, lower(here(scan_.initial)));
    const Expr start = natural(builder_.kernel().names.fresh(time_.name() + (chunk > 1 ? "0" : "")));
    const Expr end = builder_.let("end", time_.extent());
    builder_.nest(Loop{start, 0, end, chunk}, [&] { take_chunk(start, end, chunk); });
    std::get<Loop>(builder_.block().back()).axis = chunk_;
    tiles_.clear();
    for (const Store& store : stage_.stores) {
      if (!store.target.depends_on(scan_.time()))
        builder_.assign(here(store.target), lower(here(store.value)));
    }
  }

 private:
  Expr here(const Expr& e) const { return simplify(substitute(e, positions_)); }
  bool reads_state(const Expr& e) const { return !reads_in(e, scan_.name()).empty(); }

  /// A reduction's terms, with its axis as a tile's.
  std::pair<Expr, Expr> unbind(const Expr& reduction) const {
    const Expr over = builder_.whole_axis(reduction[0], Rank::Column);
    const Expr masked = select(reduction[2], reduction[1], reduction.op() == Op::Sum ? 0.0 : -kInfinity);
    return {over, simplify(substitute(masked, {{reduction[0], over}}))};
  }

  // Before the steps of a chunk.

  void take_chunk(const Expr& start, const Expr& end, int64_t chunk) {
    std::vector<Store> steps = {scan_.update};
    std::ranges::copy_if(stage_.stores, std::back_inserter(steps),
                         [&](const Store& store) { return store.target.depends_on(scan_.time()); });
    for (auto& [target, value] : steps) {
      target = here(target);
      value = write_out_sums(here(value));
    }
    tiles_.clear();
    start_ = start;
    if (chunk == 1) return take_step(steps, 0, {});
    const Expr count = builder_.let(time_.name() + "_count", min(end - start, chunk), true);
    chunk_ =
        builder_.axis(time_.name(), count, chunk, is_time_innermost(steps) ? Rank::Reduced : Rank::Outer);
    for (const Store& step : steps) produce_for(step.value, start);
    enter(0);
    for (const Expr& e : early_reductions(steps)) early_.emplace_back(e, reduce_into({}, e));
    const Expr step = natural(builder_.kernel().names.fresh("step"));
    builder_.nest(Loop{step, 0, count, 1}, [&] { take_step(steps, step, min(step + 1, count - 1)); });
  }

  /// What the update reduces of the state before it. The step before may do that, in the sweep that
  /// writes the state.
  Exprs early_reductions(const std::vector<Store>& steps) const {
    if (!builder_.strategy().reduces_a_step_early) return {};
    const auto reductions_in = [&](const Store& store) {
      return collect(store.value, [&](const Expr& e) { return is_reduction(e.op()) && reads_state(e); });
    };
    Exprs early = reductions_in(steps[0]);
    for (const Store& store : steps | std::views::drop(1))
      std::erase_if(early, [&](const Expr& e) {
        return any_node(store.value, [&](const Expr& part) { return part.same(e); });
      });
    std::erase_if(early, [&](const Expr& e) {
      return !reductions_in({{}, e[1]}).empty() || reads_state(factors_of(e).outside);
    });
    return early;
  }

  /// Whether the tensors that bring a step's vectors have the time as their last axis. Their tiles then do
  /// too.
  bool is_time_innermost(const std::vector<Store>& steps) const {
    return any_node(steps[0].value, [&](const Expr& e) {
      return e.op() == Op::Read && e.free_axes().size() > 1 && !e.operands().empty() &&
             e.operands().back().depends_on(time_);
    });
  }

  /// Gives a tile to each largest part of `root` that changes with the time, and is a number or a vector at
  /// each.
  void produce_for(const Expr& root, const Expr& start) {
    visit(root, [&](const Expr& e) {
      if (!e.depends_on(time_) || e.op() == Op::Axis) return false;
      if (e.type() == Type::Real && e.free_axes().size() <= 2 && !reads_state(e)) {
        if (produced_.contains(e)) return false;
        const Expr whole = simplify(substitute(e, {{time_, start + chunk_}}));
        // A norm comes first, since it leaves tiles of what it divides.
        for (const Expr& norm : collect(whole, [](const Expr& part) { return is_reduction(part.op()); }))
          lower(norm);
        const Expr value = lower(whole);
        produced_[e] = builder_.kernel().is_tile(value) ? value : builder_.map(name_for(e), value);
        return false;
      }
      if (is_reduction(e.op())) produce_for(unbind(e).second, start);
      return !is_reduction(e.op());
    });
  }

  static std::string name_for(const Expr& e) {
    const Exprs reads = collect(e, [](const Expr& part) { return part.op() == Op::Read; });
    return reads.empty() ? "term" : reads[0].name() + "_tile";
  }

  Expr write_out_sums(const Expr& root) const {
    return rewrite(root, {}, [&](const Expr& e) -> Expr {
      const auto is_nested = [](const Expr& part) { return is_reduction(part.op()); };
      if (e.op() != Op::Sum || e[0].extent().integer() > kLongestWrittenOut || any_node(e[1], is_nested) ||
          reads_state(e))
        return {};
      Expr total = 0.0;
      for (int64_t n = 0; n < e[0].extent().integer(); ++n) {
        const Expr term = simplify(substitute(select(e[2], e[1], 0.0), {{e[0], n}}));
        total = n == 0 ? term : total + term;
      }
      return total;
    });
  }

  // One step.

  /// Makes what is lowered next belong to one step of the chunk.
  void enter(const Expr& step) {
    now_ = simplify(start_ + step);
    before_ = state_;
    tiles_.clear();
    for (const auto& [e, tile] : produced_) tiles_[e] = substitute(tile, {{chunk_, step}});
  }

  /// `steps` starts with the update.
  void take_step(const std::vector<Store>& steps, const Expr& step, const Expr& following) {
    enter(step);
    for (const auto& [e, tile] : early_) {
      const Expr value = simplify(tile * lower(factors_of(e).outside));
      tiles_[e] = value;
    }
    const auto store_each = [&](bool is_after) {
      for (const auto& [target, value] : steps | std::views::drop(1)) {
        if (reads_at(value, time_) == is_after) builder_.assign(at_now(target), lower(value));
      }
    };
    store_each(false);
    const auto reads_both = [&](const Store& store) {
      return reads_at(store.value, time_) && reads_at(store.value, simplify(time_ - 1));
    };
    if (std::ranges::any_of(steps, reads_both)) before_ = builder_.map("before", state_);

    Expr next = lower(steps[0].value);
    const Exprs reads = reads_in(next, state_.name());
    if (!subtract(reads, {state_}).empty()) next = builder_.map("next", next, state_.operands());
    builder_.assign(state_, next);
    if (!early_.empty()) {
      const auto own = std::tuple(now_, before_, tiles_);
      enter(following);
      for (const auto& [e, tile] : early_) reduce_into(tile, e);
      std::tie(now_, before_, tiles_) = own;
    }
    store_each(true);
    now_ = {};
  }

  bool reads_at(const Expr& value, const Expr& time) const {
    return std::ranges::any_of(reads_in(value, scan_.name()),
                               [&](const Expr& read) { return read[0].same(time); });
  }

  Expr at_now(const Expr& e) const { return now_.defined() ? simplify(substitute(e, {{time_, now_}})) : e; }

  /// `root` in terms of tiles, whose statements are appended.
  Expr lower(const Expr& root) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      if (const auto found = tiles_.find(e); found != tiles_.end()) return found->second;
      if (e.op() == Op::Axis) return at_now(e);
      if (e.op() == Op::Read && e.name() == scan_.name()) return read_state(e);
      if (!is_reduction(e.op())) return {};
      const Expr total = reduce_into({}, e);
      const Expr result = simplify(total * lower(factors_of(e).outside));
      return tiles_[e] = result;
    });
  }

  /// A reduction as `outside` times that of the product of `inside`.
  struct Factors {
    Expr over;
    Exprs inside;
    Expr outside;
  };

  Factors factors_of(const Expr& e) const {
    const auto [over, terms] = unbind(e);
    if (e.op() != Op::Sum) return {over, {terms}, 1.0};
    Exprs inside;
    Exprs outside;
    for (const Expr& factor : flatten(terms, Op::Mul))
      (factor.depends_on(over) ? inside : outside).push_back(factor);
    return {over, inside, product_of(outside, Type::Real)};
  }

  /// Reduces the inside factors into `result`, or a new tile. That is never a dot, so that a target can join
  /// it to the update's own sweep over the state.
  Expr reduce_into(Expr result, const Expr& e) {
    auto [over, inside, outside] = factors_of(e);
    for (Expr& factor : inside) {
      // What is summed for a norm is about to be divided by it.
      if (is_worth_a_tile(factor, over) && !tiles_.contains(factor)) {
        const Expr tile = builder_.map(name_for(factor), lower(factor));
        tiles_[factor] = tile;
      }
      factor = lower(factor);
    }
    const Expr value = product_of(inside, Type::Real);
    if (!result.defined())
      result = builder_.tile(e.op() == Op::Sum ? "total" : "largest", subtract(value.free_axes(), {over}));
    builder_.block().emplace_back(Reduce{{result, value}, e.op(), {over}});
    return result;
  }

  bool is_worth_a_tile(const Expr& factor, const Expr& over) const {
    return factor.depends_on(over) && factor.op() != Op::Read && factor.free_axes().size() <= 2 &&
           !reads_state(factor);
  }

  Expr read_state(const Expr& read) {
    const bool is_before = now_.defined() && !read[0].same(time_);
    const Expr& element = scan_.update.target;
    ExprMap<Expr> moved;
    Expr inside = true;
    for (size_t n = 1; n < read.operands().size(); ++n) {
      if (contains(scan_.independent, element[n])) continue;
      const Expr index = lower(read[n]);
      const Expr& extent = element[n].extent();
      inside = inside && 0 <= index && index < extent;
      moved[positions_.at(element[n])] = simplify(clamp(index, 0, extent - 1));
    }
    return simplify(select(inside, substitute(is_before ? before_ : state_, moved), 0.0));
  }

  const Stage& stage_;
  const Recurrence& scan_;
  const ExprMap<Expr>& positions_;
  TileBuilder& builder_;
  Expr time_;
  Expr state_;
  /// The state before this step: the state itself until it is updated, or a copy.
  Expr before_;
  /// The tile axis of a chunk's steps, if chunks have several, the time of its first, and that of the step
  /// that is being built.
  Expr chunk_;
  Expr start_;
  Expr now_;
  /// The reductions that are a step ahead, with their tiles.
  std::vector<std::pair<Expr, Expr>> early_;
  ExprMap<Expr> produced_;
  /// The expressions whose values the current block has in tiles.
  ExprMap<Expr> tiles_;
};

}  // namespace

void tile_scan(const Stage& stage, const ExprMap<Expr>& positions, int64_t chunk, TileBuilder& builder) {
  ScanTiler(stage, stage.scan.value(), positions, builder).build(chunk);
}

}  // namespace attnc
