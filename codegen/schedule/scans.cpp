#include "attnc/codegen/schedule/scans.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

Exprs state_axes(const Expr& element) { return {element.operands().begin() + 1, element.operands().end()}; }

bool has_fixed_extent(const Expr& axis) { return axis.extent().is_const(); }

/// The axes that are bound around a read of the scan `name`.
Exprs axes_around_state(const Expr& root, const std::string& name) {
  Exprs axes;
  visit(root, [&](const Expr& e) {
    if (is_reduction(e.op()) && !reads_in(e, name).empty()) add_unique(axes, e[0]);
    return true;
  });
  return axes;
}

/// Renames the axes of a store to those of the scan that they index.
Store in_axes_of(const Store& store, const Expr& element) {
  Stage alone{.stores = {store}};
  factor_axes(alone, element.name());
  const auto& [target, value] = alone.stores[0];
  const Exprs own = target.free_axes();
  const Expr read = reads_in(value, element.name()).at(0);
  ExprMap<Expr> renamed;
  // The time comes last, since its extent may use the others.
  for (size_t n = read.operands().size(); n-- > 0;) {
    const Expr axis = n == 0 && read[0].op() != Op::Axis ? simplify(read[0] + 1) : read[n];
    if (contains(own, axis) && !contains(own, element[n]) && !renamed.contains(axis) &&
        simplify(substitute(axis.extent(), renamed)).same(element[n].extent()))
      renamed[axis] = element[n];
  }
  return {simplify(substitute(target, renamed)), simplify(substitute(value, renamed))};
}

/// The scan that a local is the end of, if any.
const FuncDecl* inner_scan(const FuncDecl& local, const Algorithm& algorithm) {
  const FuncDecl* scan = scan_read_by(local, algorithm);
  return scan != nullptr && !is_chunked(*scan) ? scan : nullptr;
}

/// The funcs of one placement that `root` reads, or that those read in turn, in the order of their
/// definitions.
std::vector<const FuncDecl*> reached_from(Expr root, Placement placement, const Algorithm& algorithm) {
  std::vector<const FuncDecl*> found;
  for (const FuncDecl& func : algorithm.funcs | std::views::reverse) {
    if (func.placement != placement || reads_in(root, func.name).empty()) continue;
    found.insert(found.begin(), &func);
    const FuncDecl* inner = placement == Placement::Local ? inner_scan(func, algorithm) : nullptr;
    root = root + (inner != nullptr ? inner->value : func.value);
  }
  return found;
}

/// Gives a loop its independent axes. False if a task would have to hold an axis of unknown length.
bool find_independent(Recurrence& loop, const std::vector<Store>& stores) {
  Exprs apart = loop.axes();
  Exprs whole = apart;
  std::vector<Store> users = stores;
  for (const Carried& state : loop.states) users.push_back(state.update);
  for (const Carried& state : loop.states) {
    const Expr& element = state.update.target;
    for (const Store& user : users)
      apart = subtract(apart, subtract(state_axes(element), independent_in(user.value, element)));
  }
  for (const Store& store : stores) {
    apart = intersect(apart, store.target.free_axes());
    whole = unite(whole, store.target.free_axes());
  }
  loop.independent = apart;
  whole = subtract(whole, unite(apart, {loop.time()}));
  return std::ranges::all_of(whole, has_fixed_extent) && intersect(whole, loop.time().free_axes()).empty();
}

Carried carried(const FuncDecl& scan, const Rule& guarded) {
  return {{guarded(scan.element()), guarded(scan.value)}, guarded(scan.initial)};
}

/// A stage for a store, if it can run inside the loop of the scans that it reads or right after it, on the
/// part of their states that one task holds.
std::optional<Stage> following(Store store, const Algorithm& algorithm,
                               const Rule& guarded = std::identity()) {
  Stage stage{.scan = Recurrence{}};
  Recurrence& loop = *stage.scan;
  const FuncDecl* own = scan_read_by({.indices = store.target.operands(), .value = store.value}, algorithm);
  if (own == nullptr) return std::nullopt;
  for (const FuncDecl* scan : reached_from(store.value + own->element(), Placement::Scan, algorithm)) {
    const Expr element = loop.states.emplace_back(carried(*scan, guarded)).update.target;
    if (!reads_in(store.value, scan->name).empty()) store = in_axes_of(store, element);
    stage.schedule = scan->schedule.over(stage.schedule);
    if (!element[0].same(loop.time())) return std::nullopt;
  }
  const Expr& time = loop.time();
  const bool is_stepped = store.target.depends_on(time);
  const auto is_astray = [&](const Expr& e) {
    if (is_reduction(e.op()))
      return (!fits_in_tile(e) || (is_stepped && e[0].same(time))) && loop.reads_state(e);
    if (e.op() != Op::Read || !loop.carries(e.name())) return false;
    if (!is_stepped) return !simplify(e[0] == time.extent() - 1).is(true);
    return !e[0].same(time) && !simplify(e[0] == time - 1).is(true);
  };
  stage.stores = {store};
  if (any_node(store.value, is_astray) || loop.reads_state(store.target) ||
      !find_independent(loop, stage.stores))
    return std::nullopt;
  return stage;
}

/// Whether a definition can run in one loop with all the scans that it reads.
bool can_follow(const FuncDecl& func, const Algorithm& algorithm) {
  const FuncDecl around{.indices = func.indices, .value = 0.0, .initial = func.initial};
  const std::optional<Stage> stage = scan_read_by(around, algorithm) == nullptr
                                         ? following({func.element(), func.value}, algorithm)
                                         : std::nullopt;
  if (!stage || func.placement != Placement::Scan) return stage.has_value();
  Recurrence loop = *stage->scan;
  loop.states.push_back(carried(func, std::identity()));
  return stage->stores[0].target.same(func.element()) && func.indices[0].same(loop.time()) &&
         find_independent(loop, {{func.element(), func.element()}});
}

/// An axis of one position that no state has would only keep a tile from being a matrix.
Store without_single_axes(const Store& store, const Recurrence& loop) {
  ExprMap<Expr> single;
  for (const Expr& axis : subtract(store.target.free_axes(), unite(loop.axes(), {loop.time()}))) {
    if (axis.extent().is(1)) single[axis] = 0;
  }
  return {simplify(substitute(store.target, single)), simplify(substitute(store.value, single))};
}

void require_small_state(const FuncDecl& scan) {
  const Expr element = scan.element();
  for (const Expr& axis : subtract(state_axes(element), independent_in(scan.value, element))) {
    if (has_fixed_extent(axis) && !element[0].depends_on(axis)) continue;
    refuse(
        "the update of '{}' mixes the positions of '{}', so its extent must be known at compile time, and "
        "the number "
        "of steps may not depend on it",
        scan.name, axis.name());
  }
  for (const Expr& e : collect(
           scan.value, [&](const Expr& part) { return is_reduction(part.op()) && !fits_in_tile(part); })) {
    if (!reads_in(e, scan.name).empty())
      refuse(
          "the update of '{}' reduces its state along '{}', which must be a sum or a maximum with a "
          "compile-time extent",
          scan.name, e[0].name());
  }
}

class ReadoutSeparator {
 public:
  explicit ReadoutSeparator(Algorithm algorithm) : result_{std::move(algorithm)}, names_(result_.algorithm) {
    for (FuncDecl& func : std::exchange(result_.algorithm.funcs, {})) {
      std::vector<FuncDecl> scans;
      std::ranges::copy_if(result_.algorithm.funcs, std::back_inserter(scans), [&](const FuncDecl& other) {
        return other.placement == Placement::Scan && func.reads(other.name);
      });
      const bool is_scan = func.placement == Placement::Scan;
      const bool fits = can_follow(func, result_.algorithm);
      for (const FuncDecl& scan : fits ? std::vector<FuncDecl>{} : scans) {
        for (Expr& index : func.indices) index = read_out(index, scan, func);
        func.value = read_out(func.value, scan, func);
        if (is_scan) func.initial = read_out(func.initial, scan, func);
      }
      if (is_scan) require_small_state(func);
      result_.algorithm.funcs.push_back(std::move(func));
    }
  }

  Separated result() && { return std::move(result_); }

 private:
  Expr read_out(const Expr& root, const FuncDecl& scan, const FuncDecl& reader) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      if (e.op() == Op::Read && e.name() == scan.name) return from_history(e, scan, reader);
      if (e.op() != Op::Sum && e.op() != Op::MaxOver) return {};
      const FuncDecl part{.indices = e.free_axes(), .value = e};
      const auto is_other = [&](const FuncDecl& other) {
        return other.placement == Placement::Scan && other.name != scan.name && part.reads(other.name);
      };
      const bool is_smallest = axes_around_state(e[1], scan.name).empty() && part.reads(scan.name);
      const bool fits = is_smallest && !part.reads(reader.name) &&
                        std::ranges::none_of(result_.algorithm.funcs, is_other) &&
                        can_follow(part, result_.algorithm);
      return fits ? store(e, part.indices, scan.name + "_readout", reader) : Expr();
    });
  }

  Expr from_history(const Expr& read, const FuncDecl& scan, const FuncDecl& reader) {
    Exprs indices;
    for (const Expr& index : read.operands()) indices.push_back(read_out(index, scan, reader));
    ExprMap<Expr> position;
    Expr inside = true;
    for (size_t n = 1; n < indices.size(); ++n) {
      position[scan.indices[n]] = indices[n];
      inside = inside && 0 <= indices[n] && indices[n] < scan.shape[n];
    }
    const Expr history = store(scan.element(), scan.indices, scan.name + "_history", reader);
    return simplify(
        select(indices[0] == -1 && inside, substitute(scan.initial, position), history.with(indices)));
  }

  Expr store(const Expr& value, const Exprs& axes, const std::string& hint, const FuncDecl& reader) {
    if (const auto found = stored_.find(value); found != stored_.end()) return found->second;
    Algorithm& algorithm = result_.algorithm;
    FuncDecl func{.name = names_.fresh(hint),
                  .placement = Placement::Stored,
                  .dtype = real_,
                  .indices = axes,
                  .value = value};
    for (const Expr& axis : axes) func.shape.push_back(longest(axis, algorithm));
    result_.reasons[func.name] =
        fmt::format("'{}' [{}] is kept in memory: '{}' cannot run inside the scan's loop", func.name,
                    to_string(func.shape), reader.name);
    return stored_[value] = algorithm.funcs.emplace_back(std::move(func)).element();
  }

  Separated result_;
  DType real_ = result_.algorithm.real_type();
  Names names_;
  ExprMap<Expr> stored_;
};

}  // namespace

bool is_chunked(const FuncDecl& func) { return func.placement == Placement::Scan && func.schedule.chunk > 1; }

const FuncDecl* scan_read_by(const FuncDecl& func, const Algorithm& algorithm) {
  const auto first = [&](const auto& matches) {
    const auto found = std::ranges::find_if(algorithm.funcs, matches);
    return found == algorithm.funcs.end() ? nullptr : &*found;
  };
  const auto first_read = [&](Placement placement) {
    return first(
        [&](const FuncDecl& other) { return other.placement == placement && func.reads(other.name); });
  };
  if (const FuncDecl* scan = first_read(Placement::Scan)) return scan;
  const FuncDecl* local = func.placement == Placement::Local ? nullptr : first_read(Placement::Local);
  // No two scans in chunks have the same time.
  return first([&](const FuncDecl& scan) {
    return local != nullptr && is_chunked(scan) && contains(local->indices, scan.indices[0]);
  });
}

Algorithm put_after_scans(Algorithm algorithm) {
  const Algorithm written = algorithm;
  for (const FuncDecl& scan : written.funcs | std::views::filter(is_chunked)) {
    std::vector<FuncDecl> waiting;
    bool has_passed = false;
    for (FuncDecl& func : std::exchange(algorithm.funcs, {})) {
      const auto is_read = [&](const FuncDecl& other) { return func.reads(other.name); };
      const bool is_scan = func.name == scan.name;
      const bool waits = !has_passed && !is_scan &&
                         (scan_read_by(func, written) == &scan || std::ranges::any_of(waiting, is_read));
      (waits ? waiting : algorithm.funcs).push_back(std::move(func));
      if (is_scan) algorithm.funcs.insert(algorithm.funcs.end(), waiting.begin(), waiting.end());
      has_passed = has_passed || is_scan;
    }
  }
  return algorithm;
}

Exprs independent_in(const Expr& root, const Expr& element) {
  Exprs axes = subtract(state_axes(element), axes_around_state(root, element.name()));
  for (const Expr& read : reads_in(root, element.name())) {
    for (size_t n = 1; n < read.operands().size(); ++n) {
      if (!read[n].same(element[n])) axes = subtract(axes, {element[n]});
    }
  }
  return axes;
}

Expr best_rows(const Exprs& axes, const Expr& update, const Expr& element,
               const std::function<bool(const Expr&)>& is_short) {
  for (const Expr& axis : axes | std::views::reverse) {
    const auto is_shared = [&](const Expr& e) {
      return e.op() == Op::Read && e.type() == Type::Real && e.depends_on(element[0]) &&
             e.depends_on(axes.back()) && !e.depends_on(axis);
    };
    if (!is_short(axis) && any_node(update, is_shared)) return axis;
  }
  return axes.empty() ? Expr() : axes.back();
}

Separated separate_readouts(Algorithm algorithm) { return ReadoutSeparator(std::move(algorithm)).result(); }

Stage scan_stage(const Store& store, const Algorithm& algorithm) {
  const Rule guarded = [&](const Expr& e) { return guard_accesses(e, algorithm); };
  Stage stage = following(store, algorithm, guarded).value();
  Recurrence& loop = *stage.scan;
  stage.stores[0] = without_single_axes(stage.stores[0], loop);
  Expr values = store.value;
  for (const Carried& state : loop.states) values = values + state.update.value;
  for (const FuncDecl* local : reached_from(values, Placement::Local, algorithm)) {
    const FuncDecl* inner = inner_scan(*local, algorithm);
    loop.locals.push_back({without_single_axes({guarded(local->element()), guarded(local->value)}, loop),
                           inner != nullptr ? std::optional(carried(*inner, guarded)) : std::nullopt});
  }
  // The dots of a chunk take the last two axes as a matrix.
  if (const Exprs axes = loop.axes(); stage.schedule.chunk > 1) {
    const auto spans_rows = [&](const Local& local) {
      return any_node(local.store.value, [&](const Expr& e) { return e.same(axes.back()); });
    };
    const bool holds_all = std::ranges::any_of(loop.locals, spans_rows);
    loop.independent = subtract(loop.independent, {axes.end() - 2, axes.end() - (holds_all ? 0 : 1)});
  }
  return stage;
}

std::optional<Recurrence> joined_scans(const Stage& a, const Stage& b) {
  if (!a.scan || !b.scan || std::ranges::none_of(b.scan->states, [&](const Carried& state) {
        return a.scan->carries(state.name());
      }))
    return std::nullopt;
  Recurrence both = *a.scan;
  std::ranges::copy_if(b.scan->states, std::back_inserter(both.states),
                       [&](const Carried& state) { return !a.scan->carries(state.name()); });
  std::ranges::copy_if(b.scan->locals, std::back_inserter(both.locals), [&](const Local& local) {
    return std::ranges::none_of(a.scan->locals,
                                [&](const Local& own) { return own.store.target.same(local.store.target); });
  });
  std::vector<Store> stores = a.stores;
  stores.insert(stores.end(), b.stores.begin(), b.stores.end());
  if (!find_independent(both, stores)) return std::nullopt;
  both.independent = intersect(both.independent, a.scan->independent);
  return both;
}

void share_out_state(Stage& stage) {
  const Recurrence& scan = *stage.scan;
  const Store& update = scan.states.back().update;
  Expr rows = best_rows(subtract(scan.independent, scan.time().free_axes()), update.value, update.target,
                        has_fixed_extent);
  if ((stage.is_backward || stage.schedule.chunk > 1) && update.target.operands().size() > 1) {
    // A derived scan puts its rows last. Its stores may sum over them, since a tile then holds them all.
    const Expr& last = update.target.operands().back();
    const auto keeps_apart = [&](const Carried& state) {
      return std::ranges::all_of(scan.states, [&](const Carried& user) {
        return contains(independent_in(user.update.value, state.update.target), last);
      });
    };
    const auto is_own = [&](const Expr& e) {
      return e.op() != Op::Read || !scan.carries(e.name()) || e.operands().back().same(last);
    };
    const auto reads_own = [&](const Store& store) { return !any_node(store.value, std::not_fn(is_own)); };
    if (!scan.time().depends_on(last) && std::ranges::all_of(scan.states, keeps_apart) &&
        std::ranges::all_of(stage.stores, reads_own))
      rows = last;
  }
  Exprs held;
  if (rows.defined()) {
    stage.rows = {rows};
    // Short axes behind the rows are held whole, so that the rows share the vectors along them.
    for (const Expr& axis : state_axes(update.target) | std::views::reverse) {
      if (axis.same(rows)) break;
      if (has_fixed_extent(axis) && !scan.time().depends_on(axis)) held.push_back(axis);
    }
  }
  stage.scan->independent = subtract(scan.independent, held);
  stage.tasks = subtract(scan.independent, stage.rows);
  stage.columns = scan.axes();
  for (const Store& store : stage.stores) stage.columns = unite(stage.columns, store.target.free_axes());
  stage.columns = subtract(stage.columns, unite(unite(scan.independent, stage.rows), {scan.time()}));
}

}  // namespace attnc
