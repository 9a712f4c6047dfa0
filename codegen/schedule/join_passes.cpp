#include <algorithm>
#include <numeric>
#include <optional>

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/schedule/join_biases.h"
#include "attnc/codegen/schedule/wide_sums.h"
#include "attnc/codegen/stage.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

bool are_same_set(const Exprs& a, const Exprs& b) { return subtract(a, b).empty() && subtract(b, a).empty(); }

/// Whether a stage only adds up terms that are made from scores.
bool sums_scores(const Stage& stage) {
  const auto is_plain_sum = [](const Expr& e) { return e.op() == Op::Sum && !online_weight(e).defined(); };
  return stage.is_backward && !stage.tiled_column.defined() && !stage.scores().empty() &&
         std::ranges::all_of(stage.reductions(), is_plain_sum);
}

Exprs mask_terms(const Expr& reduction, const ExprMap<Expr>& renamed = {}) {
  return flatten(simplify(substitute(Reduction::of(reduction).where, renamed)), Op::And);
}

/// Names for the guest's axes, under which it has some of the host's scores and no wider a mask. The two may
/// call an axis differently: a head of its own is a group to the keys.
std::optional<ExprMap<Expr>> align_axes(const Stage& guest, const Stage& host) {
  constexpr size_t kMostRenamed = 4;
  const Exprs own = subtract(guest.outer_axes(), unite(host.tasks, host.stream));
  const Exprs theirs = subtract(unite(host.tasks, host.stream), guest.outer_axes());
  if (!are_same_set(guest.stream, host.rows) || own.size() != theirs.size() || own.size() > kMostRenamed)
    return std::nullopt;
  std::vector<size_t> order(own.size());
  std::iota(order.begin(), order.end(), 0);
  do {
    ExprMap<Expr> renamed;
    bool fits = true;
    for (size_t n = 0; n < own.size(); ++n) {
      renamed[own[n]] = theirs[order[n]];
      fits = fits && own[n].extent().same(theirs[order[n]].extent());
    }
    const auto is_shared = [&](const Expr& score) {
      return contains(host.scores(), simplify(substitute(score, renamed)));
    };
    const auto is_narrower = [&](const Expr& sum) {
      return subtract(mask_terms(host.reductions()[0]), mask_terms(sum, renamed)).empty();
    };
    if (fits && std::ranges::any_of(guest.scores(), is_shared) &&
        std::ranges::all_of(guest.reductions(), is_narrower))
      return renamed;
  } while (std::ranges::next_permutation(order).found);
  return std::nullopt;
}

/// Whether the guest's sums can be done at the host's place in the order.
bool can_move(const std::vector<Stage>& stages, size_t guest, size_t host) {
  for (size_t n = std::min(guest, host); n <= std::max(guest, host); ++n) {
    if (n != guest &&
        (guest < host ? stages[n].reads_from(stages[guest]) : stages[guest].reads_from(stages[n])))
      return false;
  }
  return true;
}

/// Whether each store has one element for each of its sums', so that a buffer of its shape can hold them.
bool has_room_for_sums(const Stage& stage) {
  return std::ranges::all_of(stage.stores, [](const Store& store) {
    return std::ranges::all_of(streamed_reductions(store.value), [&](const Expr& sum) {
      return are_same_set(sum.free_axes(), store.target.free_axes());
    });
  });
}

Stage clearing(const FuncDecl& buffer) {
  Exprs indices;
  for (const Expr& extent : buffer.shape)
    indices.push_back(Axis("n" + std::to_string(indices.size()), extent));
  return stage_for({Expr::make(Op::Read, Type::Real, indices, buffer.name), 0.0});
}

void join(Pipeline& pipeline, size_t guest_place, size_t host_place, const ExprMap<Expr>& renamed) {
  auto& [algorithm, stages] = pipeline;
  const Stage guest = stages[guest_place];
  Stage& host = stages[host_place];
  const auto in_host = [&](const Expr& e) { return simplify(substitute(e, renamed)); };
  std::vector<Stage> before;
  std::vector<Stage> after;
  for (const auto& [target, value] : guest.stores) {
    ExprMap<Expr> totals;
    for (const Expr& sum : streamed_reductions(value)) {
      const FuncDecl buffer{.name = Names(algorithm).fresh(target.name() + "_sum"),
                            .placement = Placement::Stored,
                            .dtype = algorithm.real_type(),
                            .shape = algorithm.find_func(target.name())->shape,
                            .value = 0.0};
      algorithm.funcs.push_back(buffer);
      totals[sum] = Expr::make(Op::Read, Type::Real, target.operands(), buffer.name, target.number());
      const Reduction reduction = Reduction::of(sum);
      host.side_sums.push_back({in_host(totals[sum]), in_host(reduction.value), in_host(reduction.where)});
      before.push_back(clearing(buffer));
    }
    after.push_back(stage_for({target, substitute(value, totals)}));
  }
  host.columns = unite(host.columns, guest.columns);
  before.push_back(host);
  before.insert(before.end(), after.begin(), after.end());
  std::vector<Stage> joined;
  for (size_t n = 0; n < stages.size(); ++n) {
    if (n == host_place) joined.insert(joined.end(), before.begin(), before.end());
    if (n != host_place && n != guest_place) joined.push_back(stages[n]);
  }
  stages = std::move(joined);
}

bool join_a_pair(Pipeline& pipeline) {
  const std::vector<Stage>& stages = pipeline.stages;
  for (size_t host = stages.size(); host-- > 0;) {
    for (size_t guest = 0; guest < stages.size(); ++guest) {
      const bool may_join = guest != host && sums_scores(stages[host]) && sums_scores(stages[guest]) &&
                            stages[guest].side_sums.empty() &&
                            summed_columns(stages[guest]) <= summed_columns(stages[host]) &&
                            has_room_for_sums(stages[guest]) && can_move(stages, guest, host);
      if (const auto renamed = may_join ? align_axes(stages[guest], stages[host]) : std::nullopt) {
        join(pipeline, guest, host, *renamed);
        return true;
      }
    }
  }
  return false;
}

/// Whether all that hides part of the stream from the first rows is a start that moves on with the row.
bool first_rows_see_all(const Stage& stage, const SideSum& sum) {
  return std::ranges::all_of(flatten(sum.where, Op::And), [&](const Expr& term) {
    if (intersect(term.free_axes(), stage.stream).empty()) return true;
    if ((term.op() != Op::Less && term.op() != Op::LessEqual) || term[0].type() != Type::Int) return false;
    return slope(term[1] - term[0], stage.stream.back()) > 0 &&
           slope(term[1] - term[0], stage.rows[0]).value_or(0) < 0;
  });
}

/// The guest's store as a side sum of the host, if it has an element for each of the host's scores.
std::optional<SideSum> as_side_sum(const Stage& guest, const Stage& host) {
  const auto& [target, sum] = guest.stores[0];
  if (guest.tiles_stream || guest.stores.size() > 1 || sum.op() != Op::Sum || host.side_sums.empty() ||
      !are_same_set(host.rows, {guest.tiled_column}) || !contains(target.operands(), guest.tiled_column) ||
      target.number() != 0)
    return std::nullopt;
  const Exprs axes = unite(target.free_axes(), guest.stream);
  const Exprs theirs = subtract(unite(host.tasks, host.stream), axes);
  Exprs own;
  ExprMap<Expr> renamed;
  for (const Expr& axis : subtract(axes, unite(unite(host.tasks, host.stream), host.rows))) {
    renamed[axis] = axis.extent().is(1) || theirs.empty() ? 0 : theirs[0];
    if (!axis.extent().is(1)) own.push_back(axis);
  }
  const auto in_host = [&](const Expr& e) { return simplify(substitute(e, renamed)); };
  const auto is_shared = [&](const Expr& score) { return contains(host.scores(), in_host(score)); };
  if (own.size() != theirs.size() || own.size() > 1 ||
      (!own.empty() && !own[0].extent().same(theirs[0].extent())) ||
      !subtract(host.stream, in_host(target).free_axes()).empty() ||
      !std::ranges::all_of(guest.scores(), is_shared) ||
      !subtract(mask_terms(host.reductions()[0]), mask_terms(sum, renamed)).empty())
    return std::nullopt;
  const Reduction reduction = Reduction::of(sum);
  return SideSum{in_host(target), in_host(reduction.value), in_host(reduction.where)};
}

/// An element of a buffer, with the index at `place` moved to the end.
Expr with_last(const Expr& element, ptrdiff_t place, const std::string& buffer) {
  Exprs indices = element.operands();
  std::rotate(indices.begin() + place, indices.begin() + place + 1, indices.end());
  return Expr::make(Op::Read, Type::Real, indices, buffer);
}

/// Sends a bias's gradient through a buffer if it cannot be added up where it is: it is narrow, or its keys
/// do not lie side by side. Gives the stage that then fills it in.
std::optional<Stage> add_up_aside(SideSum& sum, const Stage& guest, Algorithm& algorithm) {
  const Expr& target = guest.stores[0].target;
  const FuncDecl& func = *algorithm.find_func(target.name());
  const Exprs& indices = target.operands();
  if (indices.back().same(guest.tiled_column) && func.dtype == algorithm.real_type()) return std::nullopt;
  const ptrdiff_t place =
      std::ranges::find_if(indices, [&](const Expr& e) { return e.same(guest.tiled_column); }) -
      indices.begin();
  FuncDecl buffer{.name = Names(algorithm).fresh(target.name() + "_sum"),
                  .placement = Placement::Stored,
                  .dtype = algorithm.real_type(),
                  .shape = with_last(target.with(func.shape), place, "").operands(),
                  .value = 0.0};
  sum.target = with_last(sum.target, place, buffer.name);
  return stage_for({target, with_last(target, place, algorithm.funcs.emplace_back(std::move(buffer)).name)});
}

}  // namespace

void join_biases(Pipeline& pipeline, int cores) {
  auto& [algorithm, stages] = pipeline;
  for (size_t guest = 0; guest < stages.size(); ++guest) {
    for (size_t host = 0; host < guest; ++host) {
      std::optional<SideSum> sum = as_side_sum(stages[guest], stages[host]);
      if (!sum || !can_move(stages, guest, host)) continue;
      int64_t tasks = 1;
      for (const Expr& axis : intersect(stages[host].tasks, sum->target.free_axes()))
        tasks *= axis.extent().is_const() ? axis.extent().integer() : 1;
      if (tasks < cores) continue;
      const std::optional<Stage> last = add_up_aside(*sum, stages[guest], algorithm);
      stages[host].side_sums.push_back(*sum);
      stages.erase(stages.begin() + static_cast<ptrdiff_t>(guest));
      if (last) stages.insert(stages.begin() + static_cast<ptrdiff_t>(host) + 1, *last);
      stages.insert(stages.begin() + static_cast<ptrdiff_t>(host),
                    clearing(*algorithm.find_func(sum->target.name())));
      return;
    }
  }
}

void overwrite_side_sums(Pipeline& pipeline) {
  std::vector<std::string> overwritten;
  for (Stage& stage : pipeline.stages) {
    if (stage.side_sums.size() != 1 || !first_rows_see_all(stage, stage.side_sums[0])) continue;
    stage.side_sums[0].first_overwrites = true;
    overwritten.push_back(stage.side_sums[0].target.name());
  }
  std::erase_if(pipeline.stages, [&](const Stage& stage) {
    return std::ranges::count(overwritten, stage.stores[0].target.name()) > 0;
  });
}

bool join_passes(Pipeline& pipeline) {
  bool joined = false;
  while (join_a_pair(pipeline)) joined = true;
  return joined;
}

}  // namespace attnc
