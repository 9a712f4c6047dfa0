#include "attnc/codegen/schedule/scans.h"

#include <algorithm>
#include <optional>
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

/// The state's axes at which every read in `root` is at the axis itself, and no reduction has bound it.
Exprs independent_in(const Expr& root, const Expr& element) {
  Exprs axes = subtract(state_axes(element), axes_around_state(root, element.name()));
  for (const Expr& read : reads_in(root, element.name())) {
    for (size_t n = 1; n < read.operands().size(); ++n) {
      if (!read[n].same(element[n])) axes = subtract(axes, {element[n]});
    }
  }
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

/// Whether a store can run inside a scan's loop or right after it, on the part of the state that one task
/// holds.
bool can_follow(const Store& original, const FuncDecl& scan) {
  const Expr element = scan.element();
  const Expr& time = element[0];
  const auto [target, value] = in_axes_of(original, element);
  const Exprs around = axes_around_state(value, scan.name);
  const bool is_stepped = target.depends_on(time);
  const auto is_timely = [&](const Expr& read) {
    if (!is_stepped) return simplify(read[0] == time.extent() - 1).is(true);
    return read[0].same(time) || simplify(read[0] == time - 1).is(true);
  };
  const auto is_long = [&](const Expr& e) {
    return is_reduction(e.op()) && !fits_in_tile(e) && !reads_in(e, scan.name).empty();
  };
  const Exprs apart = intersect(independent_in(value, element), independent_in(scan.value, element));
  const Exprs whole = subtract(unite(state_axes(element), target.free_axes()), unite(apart, {time}));
  return std::ranges::all_of(reads_in(value, scan.name), is_timely) &&
         !(is_stepped && contains(around, time)) && !any_node(value, is_long) &&
         reads_in(target, scan.name).empty() && std::ranges::all_of(whole, has_fixed_extent) &&
         intersect(whole, time.free_axes()).empty();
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
      const bool fits = !is_scan && scans.size() == 1 && !reads_in(func.value, scans[0].name).empty() &&
                        can_follow({func.element(), func.value}, scans[0]);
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
                        can_follow({part.element(), e}, scan);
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

const FuncDecl* scan_read_by(const FuncDecl& func, const Algorithm& algorithm) {
  const auto found = std::ranges::find_if(algorithm.funcs, [&](const FuncDecl& other) {
    return other.placement == Placement::Scan && func.reads(other.name);
  });
  return found == algorithm.funcs.end() ? nullptr : &*found;
}

Separated separate_readouts(Algorithm algorithm) { return ReadoutSeparator(std::move(algorithm)).result(); }

Stage scan_stage(const Store& store, const FuncDecl& scan, const Algorithm& algorithm) {
  const auto guarded = [&](const Expr& e) { return guard_accesses(e, algorithm); };
  Recurrence recurrence{{guarded(scan.element()), guarded(scan.value)}, guarded(scan.initial)};
  const Expr& element = recurrence.update.target;
  const Store aligned = in_axes_of(store, element);
  recurrence.independent =
      intersect(independent_in(recurrence.update.value, element), independent_in(aligned.value, element));
  return {.stores = {aligned}, .scan = recurrence, .schedule = scan.schedule};
}

void share_out_state(Stage& stage) {
  const Recurrence& scan = *stage.scan;
  const Exprs free = subtract(scan.independent, scan.time().free_axes());
  if (!free.empty()) stage.rows = {free.back()};
  stage.tasks = subtract(scan.independent, stage.rows);
  stage.columns = state_axes(scan.update.target);
  for (const Store& store : stage.stores) stage.columns = unite(stage.columns, store.target.free_axes());
  stage.columns = subtract(stage.columns, unite(scan.independent, {scan.time()}));
}

}  // namespace attnc
