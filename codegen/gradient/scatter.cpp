#include "attnc/codegen/gradient/scatter.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::gradient {
namespace {

/// The rows of the bands in which diagonals are summed: a tile's worth, so that the scores stay dots.
constexpr int64_t kBandRows = 64;
/// A slab has this many reads for each element that they may reach, so adding it to the total costs little
/// beside summing it. And it has enough of them to fill a machine.
constexpr int64_t kSlabReadsPerKey = 16;
constexpr int64_t kFewestSlabReads = 1 << 15;

/// Comparisons as differences, in which equal terms cancel.
Expr with_differences(const Expr& root) {
  return rewrite(root, {}, [](const Expr& e) {
    const bool compares =
        e.type() == Type::Bool && e.op() != Op::Read && e.operands().size() == 2 && e[0].type() == Type::Int;
    return compares ? e.with({simplify(e[0] - e[1]), 0}) : Expr();
  });
}

class Scatterer {
 public:
  Scatterer(const Expr& read, const Term& term, const Ledger& ledger)
      : ledger_(ledger),
        algorithm_(ledger.forward),
        hint_(gradient_name(read.name()) + "_part"),
        placed_{&algorithm_, shape_of(read.name(), algorithm_), read.operands(), term} {}

  FuncDecl definition() && {
    const ExprMap<Expr> members = placed_.factor_divisions();
    if (!placed_.tangled().empty()) sum_diagonals(members);
    Expr slab;
    if (!placed_.tangled().empty() && is_cheaper_summed()) {
      slab = store_by_slabs();
      if (!slab.defined()) store_over(free_axes(placed_.indices));
    }
    if (!slab.defined()) placed_.solve();
    if (!slab.defined() && (placed_.tangled().empty() || is_searched(placed_))) {
      placed_.search();
      keep_sweeps_apart();
    } else {
      list_readers(placed_, ledger_, slab);
    }
    const Exprs kept = free_axes(placed_.indices);
    Term term = sum_to(placed_.term, kept, algorithm_);
    // As a sum of one position, the mask hides whole tiles before their reductions are computed.
    if (has_reduction(term.value) && !term.mask.is(true))
      term = {kept, Expr::make(Op::Sum, Type::Real, {Axis("once", 1), term.value, term.mask})};
    for (size_t n = 0; n < placed_.shape.size(); ++n) {
      if (placed_.shape[n].is(1) && placed_.indices[n].is(0))
        placed_.indices[n] = Axis("only" + std::to_string(n), 1);
    }
    return {.name = hint_,
            .placement = Placement::Stored,
            .dtype = algorithm_.real_type(),
            .shape = placed_.shape,
            .indices = placed_.indices,
            .value = term.masked()};
  }

 private:
  /// The two innermost long axes, as the queries and the keys are, or none.
  Exprs sides() const {
    const Exprs axes = long_axes(placed_.term.axes, algorithm_);
    return axes.size() >= 2 ? Exprs{axes.end() - 2, axes.end()} : Exprs{};
  }

  /// The short axis that the element runs along and the scores do not, as a key's width does.
  Expr width() const {
    const Exprs axes = placed_.indices.empty() ? Exprs{} : placed_.indices.back().free_axes();
    const auto is_width = axes.size() == 1 && is_short(axes[0], algorithm_) &&
                          !any_node(placed_.term.value, [&](const Expr& e) {
                            return is_reduction(e.op()) && e.depends_on(axes[0]);
                          });
    return is_width ? axes[0] : Expr();
  }

  /// Sums the term to `axes` in a func of its own, and goes on with a read of that.
  void store_over(const Exprs& axes) {
    Term& term = placed_.term;
    const Exprs kept = intersect(term.axes, axes);
    FuncDecl func = func_over(ledger_.names.fresh(hint_), kept, sum_to(term, kept, algorithm_).masked(),
                              ledger_.reader, algorithm_);
    const Expr column = width();
    const auto last =
        std::ranges::find_if(func.indices, [&](const Expr& index) { return index.same(column); });
    if (last != func.indices.end()) {
      const auto extent = func.shape.begin() + (last - func.indices.begin());
      std::rotate(extent, extent + 1, func.shape.end());
      std::rotate(last, last + 1, func.indices.end());
    }
    func.is_backward = true;
    term = {kept, ledger_.funcs.emplace_back(std::move(func)).element()};
  }

  /// Whether a forward reduction runs along `axis`, as one does along a list.
  bool is_reduced(const Expr& axis) const {
    return std::ranges::any_of(algorithm_.funcs, [&](const FuncDecl& func) {
      return any_node(func.value, [&](const Expr& e) { return is_reduction(e.op()) && e[0].same(axis); });
    });
  }

  /// The axes of a list for each query, as in table(b, i, t), whose reads would each keep a row. The queries'
  /// comes first. None if there is no such list.
  Exprs list_axes() const {
    Placed solved = placed_;
    solved.solve();
    const Exprs kept = intersect(placed_.term.axes, free_axes(placed_.indices));
    Exprs loose = subtract(kept, placed_.pinned());
    for (const Expr& axis : long_axes(loose, algorithm_)) {
      if (!is_reduced(axis)) loose = unite({axis}, loose);
    }
    const bool is_list = loose.size() > 1 && !is_short(loose[0], algorithm_) && width().defined() &&
                         !contains(loose, width()) && std::ranges::none_of(kept, is_ragged) &&
                         long_axes(placed_.unused_axes(), algorithm_).empty() &&
                         subtract(solved.term.axes, placed_.term.axes).empty() && !is_searched(solved);
    return is_list ? loose : Exprs{};
  }

  /// Sums the term to a row for each read of a list, in a func whose first index picks a slab of the queries.
  /// The tiler keeps one slab at a time. Gives the axis of the slabs, or nothing if there is no such list.
  Expr store_by_slabs() {
    const Exprs list = list_axes();
    if (list.empty()) return {};
    Term& term = placed_.term;
    const Expr& query = list[0];
    const Expr column = width();
    const Exprs kept = intersect(term.axes, free_axes(placed_.indices));
    const Exprs others = subtract(kept, unite(list, {column}));
    Expr keys = 1;
    for (const size_t n : placed_.tangled()) keys = keys * placed_.shape[n];
    Expr length = 1;
    for (const Expr& axis : subtract(list, {query})) length = length * axis.extent();
    const Expr reads = max(keys * kSlabReadsPerKey, kFewestSlabReads);
    const Expr size = simplify(max(min(reads / max(length, 1), query.extent()), 1));
    const Expr slab = placed_.new_axis("slab", max(ceil_div(query.extent(), size), 1));
    const Expr read = placed_.new_axis("read", size * length);

    Expr number = query % size;
    for (const Expr& axis : subtract(list, {query})) number = number * axis.extent() + axis;
    const Exprs axes = unite(unite({slab}, others), {read, column});
    FuncDecl rows{.name = ledger_.names.fresh(hint_),
                  .placement = Placement::Stored,
                  .dtype = algorithm_.real_type(),
                  .value = sum_to(term, kept, algorithm_).masked(),
                  .is_backward = true,
                  .is_padded = false};
    for (const Expr& axis : axes) {
      rows.shape.push_back(axis.extent());
      rows.indices.push_back(axis.same(slab) ? query / size : axis.same(read) ? simplify(number) : axis);
    }
    ExprMap<Expr> positions;
    Expr rest = read;
    for (const Expr& axis : list | std::views::reverse) {
      positions[axis] = axis.same(query) ? slab * size + rest : rest % axis.extent();
      rest = rest / axis.extent();
    }
    term = {axes, ledger_.funcs.emplace_back(std::move(rows)).element().with(axes), query < query.extent()};
    placed_.substitute(positions);
    return slab;
  }

  /// Counts `inner` from `outer * stride` on. If that frees the indices of `outer`, gives the axis that takes
  /// the place of `inner`. Otherwise nothing changes.
  static Expr slide(Placed& placed, const Expr& outer, const Expr& inner, int64_t stride) {
    Placed moved = placed;
    const Expr before = max(outer.extent() - 1, 0) * stride;
    Expr axis = moved.new_axis("diagonal", inner.extent() + before);
    moved.replace(inner, {axis}, axis + outer * stride - before);
    for (Expr& index : moved.indices) index = with_differences(index);
    if (contains(free_axes(moved.indices), outer)) return {};
    placed = std::move(moved);
    return axis;
  }

  /// Where the indices depend on i - j alone, sums each band of rows into one band, and then its rows into
  /// one. In an image, the rows of pixels are the bands.
  void sum_diagonals(const ExprMap<Expr>& members) {
    const Exprs both = sides();
    if (both.empty() || !subtract(both, subtract(free_axes(placed_.indices), placed_.pinned())).empty() ||
        both[1].extent().depends_on(both[0]))
      return;
    if (Placed trial = placed_; !slide(trial, both[0], both[1], 1).defined()) return;
    const bool has_dots = has_reduction(placed_.term.value) && !width().defined();
    Exprs within;
    for (const Expr& side : both) {
      if (has_dots && members.contains(side)) within.push_back(members.at(side));
    }
    if (!has_dots || !within.empty()) {
      slide(placed_, both[0], both[1], 1);
      return store_over(unite(free_axes(placed_.indices), within));
    }
    const Exprs rows = placed_.factor(both[0], kBandRows);
    const Expr band = slide(placed_, rows[0], both[1], kBandRows);
    store_over(free_axes(placed_.indices));
    slide(placed_, rows[1], band, 1);
    store_over(free_axes(placed_.indices));
  }

  /// Whether every element may as well try all the positions, since it has few rivals and either the
  /// positions are few too, or a list of them would be as large as the scores.
  bool is_searched(const Placed& placed) const {
    Exprs indices;
    for (const size_t n : placed.tangled()) {
      if (!is_short(Axis("entry", placed.shape[n]), algorithm_)) return false;
      indices.push_back(placed.indices[n]);
    }
    const Exprs loose = subtract(free_axes(indices), placed.pinned());
    const Exprs sides = long_axes(loose, algorithm_);
    const auto is_table = [&](const Expr& index) {
      return any_node(
          index, [&](const Expr& e) { return e.op() == Op::Read && subtract(sides, e.free_axes()).empty(); });
    };
    if (sides.empty()) return loose.size() <= 1 && std::ranges::none_of(indices, is_table);
    return sides.size() >= 2 && !width().defined() && std::ranges::none_of(indices, is_table);
  }

  /// Whether to sum over the axes that the indices lack before untangling those. That keeps the dots of the
  /// sum, which an index that is solved or listed along their columns or rows would break up.
  bool is_cheaper_summed() const {
    Placed solved = placed_;
    solved.solve();
    const Exprs unused = placed_.unused_axes();
    const bool sums_long = !long_axes(unused, algorithm_).empty();
    const std::vector<size_t> tangled = solved.tangled();
    if (tangled.empty() || is_searched(solved)) {
      const Exprs both = sides();
      const bool spans_scores = !both.empty() && intersect(both, unused).empty();
      const Exprs gone = subtract(placed_.term.axes, solved.term.axes);
      const bool keeps_columns = tangled.empty() && long_axes(gone, algorithm_).size() == gone.size();
      return !spans_scores && !keeps_columns && (sums_long || sums_scores(unused));
    }
    if (sums_long) return true;
    if (std::ranges::any_of(tangled, [&](size_t n) { return as_block(solved, n).has_value(); })) return false;
    return sums_scores(unused) || (has_reduction(placed_.term.value) && !width().defined());
  }

  bool sums_scores(const Exprs& axes) const {
    return has_reduction(placed_.term.value) && !std::ranges::all_of(axes, [&](const Expr& axis) {
             return is_inner(axis, placed_.term, algorithm_);
           });
  }

  /// A sweep over the scores is best shared with the other gradients, and spread over many tasks. So it keeps
  /// the axes that those keep, and a cheap second sum follows.
  void keep_sweeps_apart() {
    const Term& term = placed_.term;
    const Exprs both = sides();
    const Exprs kept = free_axes(placed_.indices);
    const Exprs summed = subtract(both, kept);
    if (!has_reduction(term.value) || summed.empty()) return;
    // Where both sides are summed, each row's sum comes first, and rows run in parallel.
    if (summed.size() == 2) {
      Exprs rows = subtract(term.axes, {both[1]});
      std::erase_if(
          rows, [&](const Expr& axis) { return !contains(kept, axis) && is_inner(axis, term, algorithm_); });
      return store_over(rows);
    }
    // A part of the keys that all heads share gets a gradient for each head, as the other part does.
    Exprs beside;
    for (const Expr& score : collect(term.value, [](const Expr& e) { return e.op() == Op::Sum; })) {
      for (const Expr& read : collect(score, [](const Expr& e) { return e.op() == Op::Read; })) {
        if (!read.depends_on(summed[0]) && !intersect(read.free_axes(), both).empty())
          beside = unite(beside, intersect(read.operands(), score.free_axes()));
      }
    }
    if (width().defined() && !subtract(beside, kept).empty()) store_over(unite(kept, beside));
  }

  const Ledger& ledger_;
  const Algorithm& algorithm_;
  std::string hint_;
  Placed placed_;
};

}  // namespace

void scatter(const Expr& read, const Term& term, const Ledger& ledger, std::vector<FuncDecl>& parts) {
  FuncDecl part = Scatterer(read, term, ledger).definition();
  if (!parts.empty() && share_rows(part, parts.back(), ledger.funcs)) return;
  if (!parts.empty() && share_rows(parts.back(), part, ledger.funcs)) parts.pop_back();
  parts.push_back(std::move(part));
}

}  // namespace attnc::gradient
