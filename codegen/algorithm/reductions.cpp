#include "attnc/codegen/algorithm/reductions.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/names.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/schedule/scans.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// The longest reduction that is held whole when it could stream instead.
constexpr int64_t kLongestUnstreamed = 256;

bool is_reduction_node(const Expr& e) { return is_reduction(e.op()); }

bool streams(const Expr& e) {
  return !fits_in_tile(e) || e[0].extent().integer() > kLongestUnstreamed ||
         any_node(e[1], is_reduction_node);
}

/// A weight from its softmax's finished maximum and sum.
Expr explicit_weight(const Expr& weight) {
  const Expr top = Expr::make(Op::SoftmaxMax, Type::Real, {weight[0]});
  const Expr total = Expr::make(Op::SoftmaxSum, Type::Real, {weight[0]});
  // The score is computed again, maybe in another order, so it can pass the maximum by a rounding.
  return select(weight[2] && total != 0.0, decay(min(0.0, weight[1] - top)) / total, 0.0);
}

/// From here on, a TopK is a real: the position at the rank that stands in the place of its count.
Expr as_reduction(const Expr& ranked) {
  const Expr& ranking = ranked[0];
  return Expr::make(Op::TopK, Type::Real, {ranking[0], ranking[1], ranking[2], ranked[1]});
}

/// Of two sums that are directly nested, one over a single position is no loop.
Expr drop_single_sum(const Expr& e) {
  if (e.op() != Op::Sum || e[1].op() != Op::Sum || online_weight(e[1]).defined() || e[0].same(e[1][0]))
    return {};
  const bool is_outer = e[0].extent().is(1);
  if (!is_outer && !e[1][0].extent().is(1)) return {};
  const Expr both = e.with({is_outer ? e[1][0] : e[0], e[1][1], e[2] && e[1][2]});
  return simplify(substitute(both, {{is_outer ? e[0] : e[1][0], 0}}));
}

class Separator {
 public:
  explicit Separator(const Algorithm& algorithm) : result_{algorithm}, names_(algorithm) {
    for (const FuncDecl& func : std::exchange(result_.algorithm.funcs, {})) add(func);
  }

  Separated result() && { return std::move(result_); }

 private:
  /// What a subexpression may still hold.
  enum class Depth : uint8_t {
    Definition,
    Stream,
    Tile,
    Scan,  ///< short reductions at any depth, so that a scan needs no memory that grows with its length
  };

  struct Context {
    const FuncDecl& func;
    /// The axes of the definition's one loop, once a reduction has claimed it.
    Exprs stream;
  };

  void add(FuncDecl func) {
    Context context{func};
    const Expr written = func.value;
    for (Expr& index : func.indices) index = clean(index, Depth::Tile, context);
    if (func.sorts()) {
      func.value = clean(func.value, Depth::Tile, context);
      return result_.algorithm.funcs.push_back(std::move(func));
    }
    const bool is_scan = func.placement == Placement::Scan;
    const bool is_in_scan =
        is_scan || func.placement == Placement::Local || scan_read_by(func, result_.algorithm) != nullptr;
    func.value = is_in_scan ? clean(func.value, Depth::Scan, context)
                            : clean(rewrite(func.value, {}, drop_single_sum), Depth::Definition, context);
    if (is_scan) func.initial = clean(func.initial, Depth::Scan, context);
    if (is_reduction(written.op()) && !is_scan && func.placement != Placement::Local && func.dtype == real_ &&
        subtract(free_axes(func.indices), written.free_axes()).empty())
      stored_.emplace(written, func.element());
    result_.algorithm.funcs.push_back(std::move(func));
  }

  Expr clean(const Expr& root, Depth depth, Context& context) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      if (e.op() == Op::SoftmaxWeight) return clean(explicit_weight(e), depth, context);
      if (e.op() == Op::ToReal && e[0].op() == Op::Ranked) return clean(as_reduction(e[0]), depth, context);
      const bool is_statistic = e.op() == Op::SoftmaxMax || e.op() == Op::SoftmaxSum;
      if (!is_statistic && !is_reduction(e.op())) return {};
      const Expr& reduction = is_statistic ? e[0] : e;
      if (depth == Depth::Definition && streams(reduction)) {
        if (waits_anyway(e, context) || !claim_stream(reduction, context))
          return store(e, "it needs a loop of its own", context);
        return is_statistic ? e.with({clean_streamed(reduction, context)}) : clean_streamed(e, context);
      }
      if (depth == Depth::Tile || !fits_in_tile(reduction) ||
          (depth == Depth::Definition && stored_.contains(e)))
        return store(e, "it is inside another reduction", context);
      const Depth inner = depth == Depth::Scan ? depth : Depth::Tile;
      return e.with({e[0], clean(e[1], inner, context), clean(e[2], inner, context)});
    });
  }

  /// A definition that needs several loops cannot share that of a func which holds `e` already.
  bool waits_anyway(const Expr& e, const Context& context) const {
    return stored_.contains(e) &&
           std::ranges::any_of(streamed_reductions(context.func.value),
                               [&](const Expr& other) { return !other[0].same(e[0]); });
  }

  static bool claim_stream(const Expr& reduction, Context& context) {
    const Exprs axes = Reduction::of(reduction).axes;
    if (!intersect(axes, free_axes(context.func.indices)).empty()) return false;
    if (context.stream.empty()) context.stream = axes;
    return std::ranges::equal(axes, context.stream, &Expr::same);
  }

  Expr clean_streamed(const Expr& e, Context& context) {
    const auto inside = [&](const Expr& part) { return clean(part, Depth::Stream, context); };
    if (e.op() == Op::Softmax)
      return e.with({e[0], inside(e[1]), inside(e[2]), clean(e[3], Depth::Tile, context)});
    // A router often sums over heads, and must not keep their scores in memory for that.
    if (e.op() == Op::TopK) return e.with({e[0], clean(e[1], Depth::Scan, context), inside(e[2]), e[3]});
    const Reduction reduction = Reduction::of(e);
    if (reduction.axes.size() > 1) return e.with({e[0], clean_streamed(e[1], context), inside(e[2])});
    if (!reduction.softmax.defined()) return e.with({e[0], inside(e[1]), inside(e[2])});
    const Expr state = clean_streamed(reduction.softmax, context);
    const Expr weight = Expr::make(Op::SoftmaxWeight, Type::Real, {state, state[1], state[2]});
    return e.with({e[0], weight * inside(reduction.value), inside(e[2])});
  }

  /// Gives `e` a func of its own, and returns a read of it.
  Expr store(const Expr& e, std::string_view why, const Context& context) {
    if (const auto found = stored_.find(e); found != stored_.end()) return found->second;
    FuncDecl func{.name = names_.fresh(context.func.name +
                                       (e.op() == Op::SoftmaxMax || e.op() == Op::MaxOver ? "_max" : "_sum")),
                  .placement = Placement::Stored,
                  .dtype = real_,
                  .indices = unite(intersect(free_axes(context.func.indices), e.free_axes()), e.free_axes()),
                  .value = e,
                  .is_backward = context.func.is_backward};
    for (const Expr& axis : func.indices) func.shape.push_back(longest(axis, result_.algorithm));
    result_.reasons[func.name] = fmt::format("'{}' [{}] is kept in memory for '{}': {}", func.name,
                                             to_string(func.shape), context.func.name, why);
    add(func);
    return stored_[e] = Expr::make(Op::Read, Type::Real, func.indices, func.name);
  }

  Separated result_;
  DType real_ = result_.algorithm.real_type();
  Names names_;
  ExprMap<Expr> stored_;
};

}  // namespace

Reduction Reduction::of(const Expr& e) {
  Reduction reduction{e.op(), {e[0]}, e[1], e[2]};
  if (const Expr weight = online_weight(e); weight.defined()) {
    Exprs factors = flatten(e[1], Op::Mul);
    factors.erase(std::ranges::find_if(factors, [&](const Expr& factor) { return factor.same(weight); }));
    return {Op::Sum, {e[0]}, product_of(factors, Type::Real), weight[2] && e[2], weight[0]};
  }
  if (e.op() != Op::Sum || e[1].op() != Op::Sum) return reduction;
  const Reduction inner = of(e[1]);
  if (inner.softmax.defined() || contains(inner.axes, e[0])) return reduction;
  return {Op::Sum, unite(reduction.axes, inner.axes), inner.value, e[2] && inner.where};
}

Expr online_weight(const Expr& e) {
  if (e.op() != Op::Sum) return {};
  for (const Expr& factor : flatten(e[1], Op::Mul)) {
    if (factor.op() != Op::SoftmaxWeight) continue;
    const Expr& state = factor[0];
    if (state[0].same(e[0]) && state[1].same(factor[1]) && state[2].same(factor[2])) return factor;
  }
  return {};
}

bool fits_in_tile(const Expr& e) {
  return e.op() != Op::Softmax && e.op() != Op::TopK && e[0].extent().is_const() &&
         !online_weight(e).defined();
}

Exprs streamed_reductions(const Expr& e) {
  Exprs found;
  for (const Expr& reduction : collect(e, is_reduction_node)) {
    if (!streams(reduction)) continue;
    if (const Expr weight = online_weight(reduction); weight.defined()) add_unique(found, weight[0]);
    add_unique(found, reduction);
  }
  return found;
}

Expr decay(const Expr& x) { return Expr::make(Op::Decay, Type::Real, {x}); }

Separated separate_reductions(const Algorithm& algorithm) { return Separator(algorithm).result(); }

}  // namespace attnc
