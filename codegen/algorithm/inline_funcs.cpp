#include <utility>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

bool should_inline(const FuncDecl& func) {
  if (func.placement == Placement::Inlined && !func.is_total()) {
    refuse("'{}' cannot be recomputed, because its indices are not plain, whole axes", func.name);
  }
  if (func.placement != Placement::Auto) return func.placement == Placement::Inlined;
  return func.is_total() && !any_node(func.value, [](const Expr& e) { return is_reduction(e.op()); });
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

Algorithm inline_funcs(Algorithm algorithm) {
  std::map<std::string, FuncDecl> inlined;
  const Rule expand = [&](const Expr& e) {
    const auto found = e.op() == Op::Read ? inlined.find(e.name()) : inlined.end();
    return found == inlined.end() ? Expr() : value_at(found->second, e.operands());
  };
  for (FuncDecl& func : std::exchange(algorithm.funcs, {})) {
    func.value = rewrite(func.value, {}, expand);
    if (func.initial.defined()) func.initial = rewrite(func.initial, {}, expand);
    for (Expr& index : func.indices) index = rewrite(index, {}, expand);
    if (should_inline(func)) {
      inlined.emplace(func.name, func);
    } else {
      algorithm.funcs.push_back(func);
    }
  }
  return algorithm;
}

}  // namespace attnc
