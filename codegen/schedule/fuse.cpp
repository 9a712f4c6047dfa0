#include <algorithm>
#include <ranges>

#include "attnc/codegen/algorithm/gather_sweeps.h"
#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/passes.h"
#include "attnc/codegen/scan/running_sums.h"
#include "attnc/codegen/schedule/scans.h"
#include "attnc/codegen/stage.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// The longest column that is held whole. Under a softmax any is, since each piece would repeat the scores.
constexpr int64_t kLongestColumn = 256;

bool any_depends_on(const Exprs& list, const Expr& axis) {
  return std::ranges::any_of(list, [&](const Expr& e) { return e.depends_on(axis); });
}

bool shapes_another(const Expr& axis, const Exprs& axes) {
  return any_depends_on(subtract(axes, {axis}), axis);
}

void substitute_in(Stage& stage, const ExprMap<Expr>& replacements) {
  const auto change = [&](Expr& e) { e = simplify(substitute(e, replacements)); };
  for (Store& store : stage.stores) {
    change(store.target);
    change(store.value);
  }
  for (Exprs* axes : {&stage.stream, &stage.columns}) std::ranges::for_each(*axes, change);
  if (stage.tiled_column.defined()) change(stage.tiled_column);
}

/// Whether the scores are a matrix of some rows by `column`, and the stream only picks which matrix.
bool is_batch_of_matrices(const Stage& stage, const Expr& column) {
  Exprs left;
  Exprs right;
  for (const Expr& score : stage.scores()) {
    if (score.op() == Op::Softmax) return false;
    for (const Expr& read : collect(score, [](const Expr& e) { return e.op() == Op::Read; }))
      (read.depends_on(column) ? right : left).push_back(read);
  }
  const Expr& last = stage.stream.back();
  const auto is_row = [&](const Expr& axis) {
    return !axis.same(column) && any_depends_on(left, axis) && !any_depends_on(right, axis) &&
           (!axis.extent().is_const() || last.extent().is_const() || any_depends_on(right, last));
  };
  return (any_depends_on(left, last) || !any_depends_on(right, last)) &&
         std::ranges::any_of(stage.outer_axes(), is_row);
}

/// The innermost axis of the store along which the scores are such a batch of matrices, if there is one. In
/// a bias of [i, j, h] it is j.
Expr matrix_column(const Stage& stage) {
  const Exprs axes = stage.stores[0].target.free_axes();
  for (const Expr& axis : axes | std::views::reverse) {
    const bool may_tile = axis.same(axes.back()) || !axis.extent().is_const();
    if (may_tile && !shapes_another(axis, unite(axes, stage.stream)) && is_batch_of_matrices(stage, axis))
      return axis;
    if (!axis.extent().is_const()) break;
  }
  return {};
}

/// Whether each position of `axis` sums rows of its own, which then lie better along the lanes than it does.
bool sums_own_rows(const Expr& value, const Expr& axis) {
  const Exprs sums = collect(value, [](const Expr& e) { return is_reduction(e.op()); });
  return !sums.empty() && std::ranges::all_of(sums, [&](const Expr& sum) {
    return sum.depends_on(axis) && !any_node(sum[1], [&](const Expr& e) {
             return e.op() == Op::Read && e.depends_on(sum[0]) &&
                    !(e.depends_on(axis) && e.operands().back().same(sum[0]));
           });
  });
}

Stage stage_of(const Store& store) {
  Stage stage{.stores = {store}};
  ExprMap<Expr> single;
  for (const Expr& axis : store.target.free_axes()) {
    if (axis.extent().is(1)) single[axis] = 0;
  }
  substitute_in(stage, single);
  const Exprs reductions = stage.reductions();
  if (!reductions.empty()) stage.stream = Reduction::of(reductions[0]).axes;

  const Expr& target = stage.stores[0].target;
  const Exprs last = target.operands().empty() ? Exprs{} : target.operands().back().free_axes();
  if (last.empty()) return stage;
  const Expr& column = last.back();
  if (shapes_another(column, unite(target.free_axes(), stage.stream))) return stage;
  if (reductions.empty() && sums_own_rows(stage.stores[0].value, column)) return stage;
  if (any_depends_on(stage.scores(), column)) {
    stage.tiled_column = matrix_column(stage);
    stage.tiles_stream = !stage.tiled_column.defined();
    return stage;
  }
  const bool is_whole =
      !reductions.empty() && (reductions[0].op() == Op::Softmax || reductions[0].op() == Op::TopK);
  if (column.extent().is_const() && (is_whole || column.extent().integer() <= kLongestColumn)) {
    stage.columns = {column};
  } else {
    stage.tiled_column = column;
  }
  return stage;
}

/// Sharing a loop pays when it saves computing a reduction twice.
bool can_share(const Stage& a, const Stage& b) {
  if (a.scan || b.scan) return joined_scans(a, b).has_value();
  const Exprs axes = a.outer_axes();
  const Exprs others = b.outer_axes();
  const bool saves =
      !intersect(a.reductions(), b.reductions()).empty() ||
      (!intersect(a.scores(), b.scores()).empty() && std::ranges::equal(a.stream, b.stream, &Expr::same));
  return saves && !a.tiled_column.defined() && !b.tiled_column.defined() && subtract(axes, others).empty() &&
         subtract(others, axes).empty();
}

void add_stage(std::vector<Stage>& stages, const Stage& stage) {
  for (auto earlier = stages.rbegin(); earlier != stages.rend() && !stage.reads_from(*earlier); ++earlier) {
    if (!can_share(*earlier, stage)) continue;
    earlier->scan = joined_scans(*earlier, stage);
    earlier->stores.push_back(stage.stores[0]);
    earlier->columns = unite(earlier->columns, stage.columns);
    earlier->schedule = earlier->schedule.over(stage.schedule);
    earlier->notes.insert(earlier->notes.end(), stage.notes.begin(), stage.notes.end());
    return;
  }
  stages.push_back(stage);
}

/// Axes with the same name and extent are one, so a new axis must avoid the names that the stage has.
Expr new_axis(const Stage& stage, const std::string& name, const Expr& extent) {
  const Expr axis = Expr::make(Op::Axis, Type::Int, {extent}, name);
  const auto is_it = [&](const Expr& e) { return e.same(axis); };
  const bool is_taken = std::ranges::any_of(
      stage.stores, [&](const Store& store) { return any_node(store.target + store.value, is_it); });
  return is_taken ? new_axis(stage, name + "2", extent) : axis;
}

/// The reads that a contraction multiplies by every row: those that run along both its axis and its result.
Exprs shared_operands(const Stage& stage) {
  Exprs across = unite(stage.tiles_stream ? stage.stream : Exprs{}, stage.columns);
  if (stage.tiled_column.defined()) across.push_back(stage.tiled_column);
  Exprs operands;
  for (const Store& store : stage.stores) {
    visit(store.value, [&](const Expr& e) {
      if (e.op() != Op::Sum || e[1].op() != Op::Mul) return true;
      if (!stage.tiles_stream && contains(stage.stream, e[0])) return true;
      const auto is_operand = [](const Expr& part) {
        return part.op() == Op::Read || is_reduction(part.op());
      };
      const Exprs own = contains(stage.stream, e[0]) ? stage.stream : Exprs{e[0]};
      for (const Expr& read : collect(e[1], is_operand)) {
        const bool is_shared =
            read.depends_on(e[0]) && !intersect(read.free_axes(), subtract(across, own)).empty();
        if (read.op() == Op::Read && is_shared) add_unique(operands, read);
      }
      return true;
    });
  }
  return operands;
}

/// Whether `read` has an index that moves with `axis` behind all that move with the stream.
bool is_interleaved(const Expr& read, const Expr& axis, const Exprs& stream) {
  const Exprs& indices = read.operands();
  const auto own = std::ranges::find_if(indices, [&](const Expr& index) { return index.depends_on(axis); });
  return own != indices.end() && intersect(free_axes({own, indices.end()}), stream).empty();
}

void choose_rows(Stage& stage) {
  const Exprs outer = stage.outer_axes();
  Exprs every = unite(stage.stores[0].target.free_axes(), stage.stream);
  const Exprs& shared = stage.operands = shared_operands(stage);
  Exprs rows = outer;
  std::erase_if(
      rows, [&](const Expr& axis) { return shapes_another(axis, every) || any_depends_on(shared, axis); });
  stage.contracts = !shared.empty() && !rows.empty();

  // Unpacking a row divides by the inner extents, so only the outermost may be a run-time one.
  const auto varies = [](const Expr& axis) { return !axis.extent().is_const(); };
  for (const Expr& axis : rows) {
    if (varies(axis)) stage.rows = {axis};
  }
  // With nothing to share, rows may as well be neighbours in memory.
  if (shared.empty() && stage.stream.empty() && !stage.rows.empty())
    rows.erase(rows.begin(),
               std::ranges::find_if(rows, [&](const Expr& axis) { return axis.same(stage.rows[0]); }));
  std::ranges::remove_copy_if(rows, std::back_inserter(stage.rows), varies);
  stage.tasks = subtract(outer, stage.rows);

  for (const Expr& axis : stage.tasks) {
    const auto alternates = [&](const Expr& read) { return is_interleaved(read, axis, stage.stream); };
    if (stage.stream.size() == 1 && stage.tiles_stream && !shared.empty() && !varies(axis) &&
        !shapes_another(axis, every) && std::ranges::all_of(shared, alternates)) {
      stage.interleaved = axis;
    }
  }
}

}  // namespace

void factor_axes(Stage& stage, std::string_view within) {
  for (const Expr& axis : stage.outer_axes()) {
    const auto divides_it = [&](const Expr& e) {
      return e.op() == Op::Div && e[0].same(axis) && e[1].is_const() && e[1].integer() > 1 &&
             axis.extent().is_const() && axis.extent().integer() % e[1].integer() == 0;
    };
    const Expr& value = stage.stores[0].value;
    const Exprs divisions =
        collect(within.empty() ? value : reads_in(value, std::string(within)).at(0), divides_it);
    if (divisions.empty()) continue;
    const Expr size = divisions[0][1];
    const Expr group = new_axis(stage, axis.name() + "_group", simplify(axis.extent() / size));
    const Expr member = new_axis(stage, axis.name() + "_member", size);
    substitute_in(stage, {{axis, group * size + member}});
  }
}

Stage stage_for(const Store& store) {
  Stage stage = stage_of(store);
  choose_rows(stage);
  return stage;
}

Pipeline fuse(const Algorithm& algorithm, const Symbols& sizes) {
  // An algorithm with gradients was placed before it was differentiated.
  const Algorithm placed = algorithm.derivation ? resolve_swaps(algorithm) : place_funcs(algorithm, sizes);
  const Separated read_out = separate_readouts(
      delay_overwrites(scan_running_sums(guard_gathers(put_after_scans(scan::merge_readouts(placed))))));
  const Algorithm& inlined = read_out.algorithm;
  auto [separated, reasons] = separate_reductions(inlined);
  reasons.insert(read_out.reasons.begin(), read_out.reasons.end());
  std::vector<FuncDecl> definitions = paddings(inlined);
  for (FuncDecl& func : gather_sweeps(separated.funcs)) definitions.push_back(std::move(func));

  std::vector<Stage> stages;
  for (const FuncDecl& func : definitions) {
    if (func.placement == Placement::Scan || func.placement == Placement::Local) continue;
    if (func.sorts()) {
      if (func.placement == Placement::Starts) stages.push_back({.sorts = true, .is_backward = true});
      stages.back().stores.push_back({func.element(), guard_accesses(func.value, separated)});
      continue;
    }
    const bool reads_scan = scan_read_by(func, separated) != nullptr;
    const FuncDecl own = reads_scan ? func : split_listers(func);
    const Store store{guard_accesses(own.element(), separated), guard_accesses(own.value, separated)};
    Stage stage = reads_scan ? scan_stage(store, separated) : stage_of(store);
    stage.schedule = func.schedule.over(stage.schedule);
    stage.is_backward = func.is_backward;
    if (reasons.contains(func.name)) stage.notes = {reasons.at(func.name)};
    add_stage(stages, stage);
  }
  for (Stage& stage : stages) {
    if (stage.sorts) continue;
    if (stage.scan) {
      share_out_state(stage);
      continue;
    }
    factor_axes(stage);
    choose_rows(stage);
  }
  // Outputs are passed in the order of the spec's own definitions.
  auto place = separated.funcs.begin();
  for (const FuncDecl& own : algorithm.funcs) {
    const auto found = std::ranges::find(place, separated.funcs.end(), own.name, &FuncDecl::name);
    if (found != separated.funcs.end()) std::rotate(place++, found, found + 1);
  }
  return {separated, std::move(stages)};
}

}  // namespace attnc
