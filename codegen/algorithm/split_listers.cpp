#include <algorithm>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/scan/layout.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// How many neighbours along `axis` take the same rows from a gather in `value`. Undefined if none do.
Expr sharers_of_a_list(const Expr& value, const Expr& axis) {
  const auto is_block = [&](const Expr& e) {
    return e.op() == Op::Div && e[0].same(axis) && e[1].is_const() && e[1].integer() > 1;
  };
  const auto looks_up = [&](const Expr& e) { return e.op() == Op::Read && any_node(e, is_block); };
  const auto is_shared = [&](const Expr& e) {
    const auto is_looked_up = [&](const Expr& index) { return any_node(index, looks_up); };
    return e.op() == Op::Read && e.type() == Type::Real && std::ranges::any_of(e.operands(), is_looked_up) &&
           !substitute(e, {{collect(e, is_block)[0], 0}}).depends_on(axis);
  };
  for (const Expr& sum : collect(value, [](const Expr& e) { return is_reduction(e.op()); })) {
    if (const Exprs gathers = collect(sum, is_shared); !gathers.empty())
      return collect(gathers[0], is_block)[0][1];
  }
  return {};
}

}  // namespace

FuncDecl split_listers(FuncDecl func) {
  const Exprs axes = free_axes(func.indices);
  for (const Expr& axis : axes) {
    const auto shapes = [&](const Expr& e) {
      return e.op() == Op::Axis && !e.same(axis) && e.depends_on(axis);
    };
    const Expr size = sharers_of_a_list(func.value, axis);
    if (!size.defined() || any_node(func.value + func.element(), shapes) ||
        simplify(axis.extent() % size).is(0))
      continue;
    const Expr block =
        scan::unused_axis(axis.name() + "_block", ceil_div(max(axis.extent(), 0), size), {func.value});
    const Expr position = block * size + scan::unused_axis(axis.name() + "_member", size, {func.value});
    return scan::defined_at(func, axis, position, simplify(substitute(func.value, {{axis, position}})));
  }
  return func;
}

}  // namespace attnc
