#include <algorithm>
#include <utility>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/algorithm/store_rankings.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Whether `root`, which is computed at each position of `axes`, reads every element of `func` at most once
/// for each position of some short axes.
bool reads_in_step(const Expr& root, const Exprs& axes, const FuncDecl& func, const Algorithm& algorithm) {
  const auto matters = [&](const Expr& e) {
    return is_reduction(e.op()) || (e.op() == Op::Read && e.name() == func.name);
  };
  return std::ranges::all_of(collect(root, matters), [&](const Expr& e) {
    if (e.op() == Op::Read) return subtract(long_axes(axes, algorithm), e.operands()).empty();
    return std::ranges::all_of(e.operands(), [&](const Expr& operand) {
      return reads_in_step(operand, unite(e.free_axes(), {e[0]}), func, algorithm);
    });
  });
}

/// Whether a func pairs up two long axes that no read in it has together, as scores and weights do.
bool is_passing_matrix(const FuncDecl& func, const Algorithm& algorithm) {
  const Exprs sides = long_axes(func.indices, algorithm);
  const auto is_outer_product = [&](const Expr& e) {
    if (e.op() != Op::Sum || !is_short(e[0], algorithm) || !subtract(sides, e.free_axes()).empty())
      return false;
    return !any_node(e, [&](const Expr& part) {
      return part.op() == Op::Read && subtract(sides, part.operands()).empty();
    });
  };
  const auto is_in_step = [&](const FuncDecl& reader) {
    return !reader.reads(func.name) ||
           (reader.placement != Placement::Scan &&
            reads_in_step(reader.value, free_axes(reader.indices), func, algorithm));
  };
  return sides.size() >= 2 && func.schedule == Schedule{} && any_node(func.value, is_outer_product) &&
         std::ranges::all_of(algorithm.funcs, is_in_step);
}

bool should_inline(const FuncDecl& func, const Algorithm& algorithm) {
  if (func.placement == Placement::Inlined && !func.is_total()) {
    refuse("'{}' cannot be recomputed, because its indices are not plain, whole axes", func.name);
  }
  if (func.placement == Placement::Inlined) return true;
  return func.is_total() && (!any_node(func.value, [](const Expr& e) { return is_reduction(e.op()); }) ||
                             is_passing_matrix(func, algorithm));
}

Expr value_at(const FuncDecl& func, const Exprs& indices) {
  ExprMap<Expr> position;
  Expr inside = true;
  for (size_t n = 0; n < indices.size(); ++n) {
    position[func.indices[n]] = indices[n];
    if (indices[n].op() == Op::Axis && indices[n].extent().same(func.shape[n])) continue;
    inside = inside && 0 <= indices[n] && indices[n] < func.shape[n];
  }
  return simplify(select(inside, substitute(func.value, position), 0.0));
}

}  // namespace

Algorithm inline_funcs(Algorithm algorithm, Placement which) {
  const Algorithm written = algorithm;
  std::map<std::string, FuncDecl> inlined;
  const Rule expand = [&](const Expr& e) {
    const auto found = e.op() == Op::Read ? inlined.find(e.name()) : inlined.end();
    return found == inlined.end() ? Expr() : value_at(found->second, e.operands());
  };
  for (FuncDecl& func : std::exchange(algorithm.funcs, {})) {
    func.value = rewrite(func.value, {}, expand);
    if (func.initial.defined()) func.initial = rewrite(func.initial, {}, expand);
    for (Expr& index : func.indices) index = rewrite(index, {}, expand);
    if (func.placement == which && should_inline(func, written)) {
      inlined.emplace(func.name, func);
    } else {
      algorithm.funcs.push_back(func);
    }
  }
  return algorithm;
}

Algorithm place_funcs(const Algorithm& algorithm, const std::optional<Symbols>& sizes) {
  // Funcs that the spec wants recomputed go last, so that no operand takes them in.
  const Algorithm inlined = inline_funcs(store_rankings(algorithm), Placement::Auto);
  return inline_funcs(store_operands(find_masks(inlined), sizes), Placement::Inlined);
}

}  // namespace attnc
