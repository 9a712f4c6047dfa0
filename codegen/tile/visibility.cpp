#include "attnc/codegen/tile/visibility.h"

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Intervals over all the positions of a tile.
class TileScope {
 public:
  TileScope(TileKernel& kernel, Block& block) : kernel_(kernel), block_(block) {}

  Interval of(const Expr& e) {
    return bounds(e, [&](const Expr& part) { return known(part); });
  }

 private:
  std::optional<Interval> known(const Expr& e) {
    if (any_node(e, [](const Expr& part) { return is_reduction(part.op()); })) return std::nullopt;
    if (e.free_axes().empty()) return Interval{e, e};
    if (e.op() == Op::Axis) return Interval{0, e.extent() - 1};
    if (e.op() != Op::Read) return std::nullopt;
    if (!loaded_.contains(e)) loaded_[e] = scan(e);
    return loaded_[e];
  }

  Interval scan(const Expr& read) {
    const auto largest = [&](const std::string& suffix, const Expr& value) {
      Expr result = kernel_.declare_constant(read.name() + suffix, {}, value.type());
      block_.emplace_back(Reduce{{result, value}, Op::MaxOver, read.free_axes()});
      return result;
    };
    if (read.type() == Type::Int) return {-largest("_negated_low", -read), largest("_high", read)};
    return {largest("_any_false", to_real(!read)) == 0.0, largest("_any_true", to_real(read)) != 0.0};
  }

  TileKernel& kernel_;
  Block& block_;
  ExprMap<Interval> loaded_;
};

}  // namespace

Reach find_reach(const Expr& mask, const Expr& axis, TileKernel& kernel, Block& block) {
  TileScope scope(kernel, block);
  Reach reach{0, axis.extent(), true};
  for (const Expr& term : flatten(mask, Op::And)) {
    // As `factor * axis + rest >= 0`, the term holds for some row where it holds at the largest `rest`.
    const bool orders = (term.op() == Op::Less || term.op() == Op::LessEqual) && term[0].type() == Type::Int;
    const Expr margin = orders ? term[1] - term[0] - (term.op() == Op::Less ? 1 : 0) : Expr(0);
    const int64_t factor = slope(margin, axis).value_or(0);
    const Expr rest = factor == 0 ? Expr() : scope.of(simplify(margin - axis * factor)).high;
    if (!rest.defined()) {
      reach.rest = reach.rest && term;
    } else if (factor > 0) {
      reach.begin = max(reach.begin, ceil_div(-rest, factor));
    } else {
      reach.end = min(reach.end, rest / -factor + 1);
    }
  }
  return {simplify(reach.begin), simplify(reach.end), reach.rest};
}

Coverage find_coverage(const Expr& mask, const Expr& unbounded_terms, TileKernel& kernel, Block& block) {
  TileScope scope(kernel, block);
  return {scope.of(unbounded_terms).high, scope.of(mask).low};
}

}  // namespace attnc
