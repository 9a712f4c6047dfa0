#include "attnc/codegen/tile/tile_scan.h"

#include <algorithm>
#include <functional>
#include <map>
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
  ScanTiler(const Stage& stage, ExprMap<Expr> positions, TileBuilder& builder)
      : stage_(stage),
        scan_(stage.scan.value()),
        positions_(std::move(positions)),
        builder_(builder),
        time_(here(scan_.time())) {}

  void build(int64_t chunk) {
    for (const Carried& state : scan_.states) {
      // The rows come first, and the other axes keep their order.
      const Exprs axes = subtract(here(state.update.target).free_axes(), {time_});
      const Expr tile = builder_.kernel().declare(state.name() + "_tile",
                                                  unite(intersect({builder_.kernel().row}, axes), axes));
      states_[state.name()] = {state.update.target, tile, tile};
      builder_.assign(tile, lower(here(state.initial)));
    }
    const Expr start = natural(builder_.kernel().names.fresh(time_.name() + (chunk > 1 ? "0" : "")));
    const Expr end = builder_.let("end", time_.extent());
    builder_.nest(Loop{start, 0, end, chunk}, [&] { take_chunk(start, end, chunk); });
    // A loop with an axis has its operands fetched ahead.
    std::get<Loop>(builder_.block().back()).axis =
        has_dots() ? builder_.axis("turn", 1, 1, Rank::Outer) : chunk_;
    tiles_.clear();
    for (const Store& store : stage_.stores) {
      if (!store.target.depends_on(scan_.time())) put(here(store.target), here(store.value));
    }
  }

 private:
  struct State {
    Expr element;
    Expr tile;
    /// The state before this step: the tile itself until it is updated, or a copy.
    Expr before;
  };

  /// A reduction as `outside` times that of the product of `inside`.
  struct Factors {
    Expr over;
    Exprs inside;
    Expr outside;
  };

  Expr here(const Expr& e) const { return simplify(substitute(e, positions_)); }
  bool reads_state(const Expr& e) const { return scan_.reads_state(e); }
  /// Whether a step is a chunk of another scan's steps, and so is made of products of matrices.
  bool has_dots() const { return stage_.schedule.chunk > 1; }

  /// A reduction's terms, with its axis as a tile's.
  std::pair<Expr, Expr> unbind(const Expr& reduction) const {
    const Expr over = contains(stage_.rows, reduction[0]) ? builder_.kernel().row
                                                          : builder_.whole_axis(reduction[0], Rank::Column);
    const Expr masked = select(reduction[2], reduction[1], reduction.op() == Op::Sum ? 0.0 : -kInfinity);
    return {over, simplify(substitute(masked, {{reduction[0], over}}))};
  }

  // Before the steps of a chunk.

  void take_chunk(const Expr& start, const Expr& end, int64_t chunk) {
    std::vector<Store> steps;
    for (const Carried& state : scan_.states) steps.push_back(state.update);
    std::ranges::copy_if(stage_.stores, std::back_inserter(steps),
                         [&](const Store& store) { return store.target.depends_on(scan_.time()); });
    for (auto& [target, value] : steps) {
      target = here(target);
      value = has_dots() ? here(value) : write_out_sums(here(value));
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
    if (!builder_.strategy().reduces_a_step_early || states_.size() > 1) return {};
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
    for (auto& [name, state] : states_) state.before = state.tile;
    tiles_.clear();
    for (const auto& [e, tile] : produced_) tiles_[e] = substitute(tile, {{chunk_, step}});
  }

  /// `steps` starts with the updates.
  void take_step(const std::vector<Store>& steps, const Expr& step, const Expr& following) {
    enter(step);
    for (const Local& local : scan_.locals) compute(local);
    for (const auto& [e, tile] : early_) {
      const Expr value = simplify(tile * lower(factors_of(e).outside));
      tiles_[e] = value;
    }
    const std::vector<Store> ordered = in_turn(steps);
    size_t updates_left = states_.size();
    for (auto own = ordered.begin(); own != ordered.end(); ++own) {
      if (!is_update(*own)) {
        put(at_now(own->target), own->value);
        continue;
      }
      State& state = states_.at(own->target.name());
      const auto needs_old = [&](const Store& later) {
        return reads_at(later.value, own->target.name(), simplify(time_ - 1));
      };
      const Expr old =
          std::any_of(own + 1, ordered.end(), needs_old) ? builder_.map("before", state.tile) : state.tile;
      update(state.tile, own->value);
      state.before = old;
      if (--updates_left > 0 || early_.empty()) continue;
      const auto present = std::tuple(now_, states_, tiles_);
      enter(following);
      for (const auto& [e, tile] : early_) reduce_into(tile, e);
      std::tie(now_, states_, tiles_) = present;
    }
    now_ = {};
  }

  bool is_update(const Store& step) const { return states_.contains(step.target.name()); }

  /// Puts what reads a state's old value before that state's update, wherever it can, so that no copy is
  /// needed.
  std::vector<Store> in_turn(std::vector<Store> steps) const {
    const auto reads_new = [&](const Store& step) {
      return std::ranges::any_of(states_,
                                 [&](const auto& state) { return reads_at(step.value, state.first, time_); });
    };
    const auto updates = steps | std::views::take(states_.size());
    const auto is_awaited = [&](const Store& update) {
      return std::ranges::any_of(
          updates, [&](const Store& other) { return reads_at(other.value, update.target.name(), time_); });
    };
    std::vector<Store> ordered;
    const auto add = [&](auto&& some, const auto& is_wanted) {
      std::ranges::copy_if(some, std::back_inserter(ordered), is_wanted);
    };
    add(steps | std::views::drop(states_.size()), std::not_fn(reads_new));
    add(updates, is_awaited);
    add(updates | std::views::reverse, std::not_fn(is_awaited));
    add(steps | std::views::drop(states_.size()), reads_new);
    return ordered;
  }

  static bool reads_at(const Expr& value, const std::string& scan, const Expr& time) {
    return std::ranges::any_of(reads_in(value, scan), [&](const Expr& read) { return read[0].same(time); });
  }

  void compute(const Local& local) {
    ExprMap<Expr> positions = positions_;
    for (const Expr& axis : subtract(local.store.target.free_axes(), stage_.rows))
      positions[axis] = builder_.whole_axis(axis, Rank::Column);
    if (local.scan) {
      positions[scan_.time()] = now_;
      const Stage inner{
          .stores = {local.store},
          .scan = Recurrence{{*local.scan},
                             subtract(local.scan->update.target.operands(), local.store.target.free_axes())}};
      return ScanTiler(inner, positions, builder_).build(1);
    }
    const Expr target = simplify(substitute(local.store.target, positions));
    builder_.assign(target, lower_for(target, simplify(substitute(local.store.value, positions))));
  }

  Expr lower_for(const Expr& target, const Expr& value) {
    layout_ = target.free_axes();
    Expr lowered = lower(value);
    layout_.clear();
    return lowered;
  }

  /// A matrix that lacks the rows lies as the target that it is for, or else as `model`, so that it is not
  /// turned over on the way.
  Expr new_tile(const std::string& hint, const Exprs& axes, const Expr& model = 0) {
    for (const Exprs& order : {layout_, model.free_axes()}) {
      if (has_dots() && !contains(axes, builder_.kernel().row) && subtract(axes, order).empty())
        return builder_.kernel().declare(hint, intersect(order, axes));
    }
    return builder_.tile(hint, axes);
  }

  Expr map(const std::string& hint, const Expr& value) {
    const Exprs axes = value.free_axes();
    const Exprs whole = collect(
        value, [&](const Expr& e) { return e.op() == Op::Read && e.free_axes().size() == axes.size(); });
    Expr tile = new_tile(hint, axes, whole.empty() ? 0 : whole[0]);
    builder_.assign(tile, value);
    return tile;
  }

  /// A store that is dropped for a whole step is skipped.
  void put(const Expr& target, const Expr& value) {
    const Expr lowered = lower_for(target, value);
    Expr is_wanted = true;
    Exprs indices = target.operands();
    for (Expr& index : indices) {
      if (index.op() != Op::Select || !index[2].is(-1) || !index[0].free_axes().empty()) continue;
      is_wanted = is_wanted && index[0];
      index = Expr(index[1]);
    }
    builder_.when(is_wanted, [&] { builder_.assign(target.with(indices), lowered); });
  }

  void update(const Expr& state, const Expr& value) {
    if (add_dots(value, state).defined()) return;
    set_state(state, lower(value));
  }

  void set_state(const Expr& state, Expr next) {
    // A choice that is the same for every element is made once.
    if (next.op() == Op::Select && next[0].free_axes().empty() && !state.free_axes().empty() &&
        !any_node(next[0], [](const Expr& e) { return e.op() == Op::Read && e.type() == Type::Real; })) {
      builder_.when(next[0], [&] { set_state(state, next[1]); });
      return builder_.when(!next[0] && !next[2].same(state), [&] { set_state(state, next[2]); });
    }
    // Where one slot takes a new value and the others keep theirs, only that one is written.
    const bool is_slot = next.op() == Op::Select && next[2].same(state) && next[0].op() == Op::Equal &&
                         contains(subtract(state.operands(), {builder_.kernel().row}), next[0][0]) &&
                         next[0][1].free_axes().empty() && reads_in(next[1], state.name()).empty();
    if (is_slot && simplify(0 <= next[0][1] && next[0][1] < next[0][0].extent()).is(true)) {
      const ExprMap<Expr> slot = {{next[0][0], next[0][1]}};
      return builder_.assign(substitute(state, slot), substitute(next[1], slot));
    }
    for (const Expr& read : subtract(reads_in(next, state.name()), {state})) {
      const Expr slice = slice_of(state, read);
      if (!slice.defined()) continue;
      // The test that its position is in range is made once, and not for each element of the state.
      next = rewrite(substitute(next, {{read, slice}}), [&](const Expr& e) {
        const bool is_test =
            e.op() == Op::Select && e[1].same(slice) && e[2].is(0) && e[0].free_axes().empty();
        return is_test ? builder_.map("slice", e) : Expr();
      });
    }
    if (!subtract(reads_in(next, state.name()), {state}).empty())
      next = builder_.map("next", next, state.operands());
    builder_.assign(state, next);
  }

  /// A tile that holds `read`, if that is the state at one position of one axis.
  Expr slice_of(const Expr& state, const Expr& read) {
    const Exprs fixed = subtract(state.operands(), read.operands());
    const Exprs others = subtract(read.operands(), state.operands());
    if (fixed.size() != 1 || others.size() != 1 || !others[0].free_axes().empty() ||
        !read.same(substitute(state, {{fixed[0], others[0]}})))
      return {};
    if (!builder_.strategy().picks_by_sums) return builder_.map("slice", read);
    Expr slice = builder_.tile("slice", read.free_axes());
    builder_.block().emplace_back(Reduce{{slice, select(fixed[0] == others[0], state, 0.0)}, Op::Sum, fixed});
    return slice;
  }

  /// Where `e` adds products of matrices to something, has them accumulate in `total`, or in a new tile.
  Expr add_dots(const Expr& e, Expr total) {
    std::vector<Factors> dots;
    Expr rest = e;
    for (; has_dots() && rest.op() == Op::Add && rest[1].op() == Op::Sum && !tiles_.contains(rest[1]);
         rest = Expr(rest[0])) {
      Factors dot = factors_of(rest[1]);
      const Exprs axes = subtract(free_axes(dot.inside), {dot.over, time_});
      if (!dot.outside.is(1) || axes.size() < 2 || !subtract(e.free_axes(), unite(axes, {time_})).empty())
        break;
      dots.insert(dots.begin(), std::move(dot));
    }
    if (dots.empty()) return {};
    // The operands come first, so that the other terms take no registers meanwhile.
    for (Factors& dot : dots) dot.inside = lower_factors(dot);
    // A dot starts from tiles alone.
    Expr initial = rewrite(lower(rest), [&](const Expr& part) {
      const auto is_read = [](const Expr& leaf) { return leaf.op() == Op::Read; };
      if (builder_.kernel().is_tile(part) || !any_node(part, is_read)) return part;
      const bool is_cheap = part.free_axes().size() > 1 && (part.op() == Op::Mul || part.op() == Op::Add);
      return is_cheap ? Expr() : map("factor", part);
    });

    if (!total.defined()) total = new_tile("total", subtract(e.free_axes(), {time_}));
    for (const Factors& dot : dots)
      builder_.reduce(total, Op::Sum, dot.over, product_of(dot.inside, Type::Real),
                      std::exchange(initial, total));
    return total;
  }

  Expr at_now(const Expr& e) const { return now_.defined() ? simplify(substitute(e, {{time_, now_}})) : e; }

  /// `root` in terms of tiles, whose statements are appended.
  Expr lower(const Expr& root) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      if (const auto found = tiles_.find(e); found != tiles_.end()) return found->second;
      if (e.op() == Op::Axis) return at_now(e);
      if (e.op() == Op::Read && states_.contains(e.name())) return read_state(e);
      if (const Expr total = add_dots(e, {}); total.defined()) return tiles_[e] = total;
      if (!is_reduction(e.op())) return {};
      const Expr total = reduce_into({}, e);
      const Expr result = simplify(total * lower(factors_of(e).outside));
      return tiles_[e] = result;
    });
  }

  Factors factors_of(const Expr& e) const {
    const auto [over, terms] = unbind(e);
    if (e.op() != Op::Sum) return {over, {terms}, 1.0};
    Exprs inside;
    Exprs outside;
    for (const Expr& factor : flatten(terms, Op::Mul))
      (factor.depends_on(over) ? inside : outside).push_back(factor);
    return {over, inside, product_of(outside, Type::Real)};
  }

  Exprs lower_factors(const Factors& factors) {
    Exprs lowered;
    for (const Expr& factor : factors.inside) {
      // What is summed for a norm is about to be divided by it.
      if (is_worth_a_tile(factor, factors.over) && !tiles_.contains(factor)) {
        const Expr tile = map(name_for(factor), lower(factor));
        tiles_[factor] = tile;
      }
      lowered.push_back(lower(factor));
    }
    return lowered;
  }

  /// Reduces the inside factors into `result`, or a new tile. In a single step, a reduction of the state is
  /// never a dot, so that a target can join it to the update's own sweep.
  Expr reduce_into(Expr result, const Expr& e) {
    const Factors factors = factors_of(e);
    const Expr value = product_of(lower_factors(factors), Type::Real);
    const Exprs axes = subtract(value.free_axes(), {factors.over});
    if (!result.defined()) result = new_tile(e.op() == Op::Sum ? "total" : "largest", axes);
    if (axes.size() > 1 && (has_dots() || !reads_state(e))) {
      builder_.reduce(result, e.op(), factors.over, value);
    } else {
      builder_.block().emplace_back(Reduce{{result, value}, e.op(), {factors.over}});
    }
    return result;
  }

  bool is_worth_a_tile(const Expr& factor, const Expr& over) const {
    return factor.depends_on(over) && factor.op() != Op::Read && factor.free_axes().size() <= 2 &&
           !reads_state(factor);
  }

  Expr read_state(const Expr& read) {
    const bool is_before = now_.defined() && !read[0].same(time_);
    const auto& [element, tile, before] = states_.at(read.name());
    ExprMap<Expr> moved;
    Expr inside = true;
    for (size_t n = 1; n < read.operands().size(); ++n) {
      if (contains(scan_.independent, element[n]) || contains(stage_.rows, element[n])) continue;
      const Expr index = lower(read[n]);
      const Expr& extent = element[n].extent();
      inside = inside && 0 <= index && index < extent;
      moved[positions_.at(element[n])] = simplify(clamp(index, 0, extent - 1));
    }
    return simplify(select(inside, substitute(is_before ? before : tile, moved), 0.0));
  }

  const Stage& stage_;
  const Recurrence& scan_;
  ExprMap<Expr> positions_;
  TileBuilder& builder_;
  Expr time_;
  std::map<std::string, State> states_;
  /// The tile axis of a chunk's steps, if chunks have several, the time of its first, and that of the step
  /// that is being built.
  Expr chunk_;
  Expr start_;
  Expr now_;
  /// The reductions that are a step ahead, with their tiles.
  std::vector<std::pair<Expr, Expr>> early_;
  ExprMap<Expr> produced_;
  /// The axes of the target whose value is being lowered.
  Exprs layout_;
  /// The expressions whose values the current block has in tiles.
  ExprMap<Expr> tiles_;
};

/// Gives each local a tile, which has the axes that come after the time, and has the stage use that.
Stage with_local_tiles(Stage stage, TileBuilder& builder) {
  Recurrence& scan = stage.scan.value();
  for (size_t n = 0; n < scan.locals.size(); ++n) {
    const Expr element = scan.locals[n].store.target;
    const auto own_indices = [&](const Expr& read) {
      Exprs indices;
      for (size_t place = element.operands().size(); !element[--place].depends_on(scan.time());) {
        if (element[place].op() == Op::Axis) indices.insert(indices.begin(), read[place]);
      }
      if (contains(stage.rows, element.operands().back())) std::ranges::rotate(indices, indices.end() - 1);
      return indices;
    };
    Exprs axes;
    for (const Expr& axis : own_indices(element))
      axes.push_back(contains(stage.rows, axis) ? builder.kernel().row
                                                : builder.whole_axis(axis, Rank::Column));
    const Expr tile = builder.kernel().declare(element.name() + "_tile", axes);
    const auto redirect = [&](Store& store) {
      for (Expr* e : {&store.target, &store.value}) {
        *e = rewrite(*e, {}, [&](const Expr& part) {
          return part.op() == Op::Read && part.name() == element.name() ? tile.with(own_indices(part))
                                                                        : Expr();
        });
      }
    };
    std::ranges::for_each(stage.stores, redirect);
    for (Carried& state : scan.states) redirect(state.update);
    for (Local& local : scan.locals) {
      redirect(local.store);
      if (local.scan) redirect(local.scan->update);
    }
  }
  return stage;
}

}  // namespace

void tile_scan(const Stage& stage, const ExprMap<Expr>& positions, int64_t chunk, TileBuilder& builder) {
  ScanTiler(with_local_tiles(stage, builder), positions, builder).build(chunk);
}

}  // namespace attnc
