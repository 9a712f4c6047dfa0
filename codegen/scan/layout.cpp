#include "attnc/codegen/scan/layout.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/axes.h"
#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::scan {

FuncDecl laid_out(std::string name, const Exprs& axes, const Expr& value, const Algorithm& algorithm) {
  FuncDecl func{.name = std::move(name),
                .placement = Placement::Stored,
                .dtype = algorithm.real_type(),
                .value = value,
                .is_padded = false};
  Exprs packed;
  for (const Expr& axis : axes) {
    if (const auto runs = packed_runs(axis.extent(), algorithm)) packed.push_back(runs->axis);
  }
  for (const Expr& axis : subtract(axes, packed)) {
    const auto runs = packed_runs(axis.extent(), algorithm);
    func.indices.push_back(runs ? simplify(runs->start + axis) : axis);
    func.shape.push_back(runs ? simplify(runs->total) : room_for(axis, algorithm));
  }
  return func;
}

Expr element_at(const FuncDecl& func, const Expr& axis, const Expr& position) {
  return simplify(substitute(func.element(), {{axis, position}}));
}

FuncDecl defined_at(FuncDecl func, const Expr& time, const Expr& position, const Expr& value) {
  for (size_t n = 0; n < func.indices.size(); ++n) {
    Expr& index = func.indices[n];
    if (!index.depends_on(time)) continue;
    // What is written outside a tensor is dropped, so a time that spans its axis needs no test.
    const bool spans = index.same(time) && time.extent().same(func.shape[n]);
    index = substitute(index, {{time, position}});
    index = simplify(spans ? index : select(position < time.extent(), index, -1));
  }
  func.value = value;
  return func;
}

FuncDecl per_chunk(std::string name, const Exprs& outer, const Expr& chunk, const Exprs& inner,
                   const Expr& time, const Expr& length, const Algorithm& algorithm) {
  const auto runs = packed_runs(time.extent(), algorithm);
  const Exprs before = runs ? subtract(outer, {runs->axis}) : outer;
  FuncDecl func = laid_out(std::move(name), unite(unite(before, {chunk}), inner), 0.0, algorithm);
  if (runs) {
    // A run has at most one chunk more than fit whole between its start and the next one's.
    func.indices[before.size()] = simplify(runs->start / length + runs->axis + chunk);
    func.shape[before.size()] = simplify(runs->total / length + runs->axis.extent());
  }
  return func;
}

FuncDecl new_scan(std::string name, const Expr& time, const Exprs& axes, const Expr& initial,
                  const Algorithm& algorithm) {
  FuncDecl scan{.name = std::move(name),
                .placement = Placement::Scan,
                .dtype = algorithm.real_type(),
                .shape = {time.extent()},
                .indices = unite({time}, axes),
                .initial = initial};
  for (const Expr& axis : axes) scan.shape.push_back(room_for(axis, algorithm));
  return scan;
}

Exprs state_axes(const FuncDecl& scan) { return {scan.indices.begin() + 1, scan.indices.end()}; }

bool is_at_step(const Expr& read, const FuncDecl& scan) {
  const Expr& time = scan.indices[0];
  return read[0].same(time) || simplify(read[0] + 1).same(time);
}

Exprs in_token_order(const Exprs& axes, const FuncDecl& scan, const Algorithm& algorithm) {
  Exprs order = state_axes(scan);
  const auto is_inner = [&](const Expr& axis) {
    return is_short(axis, algorithm) && !scan.indices[0].depends_on(axis);
  };
  order.insert(std::ranges::find_if(order, is_inner), scan.indices[0]);
  order = intersect(order, axes);
  const Exprs others = subtract(axes, order);
  order.insert(order.end() - (order.empty() ? 0 : 1), others.begin(), others.end());
  return order;
}

Expr summed(const Exprs& axes, const Expr& value) {
  Expr total = value;
  for (const Expr& axis : axes | std::views::reverse) {
    Exprs inside;
    Exprs outside;
    for (const Expr& factor : flatten(total, Op::Mul))
      (factor.depends_on(axis) ? inside : outside).push_back(factor);
    total = Expr::make(Op::Sum, Type::Real, {axis, product_of(inside, Type::Real), true});
    if (!outside.empty()) total = product_of(outside, Type::Real) * total;
  }
  return simplify(total);
}

Expr unused_axis(const std::string& hint, const Expr& extent, const Exprs& users) {
  const auto is_named = [&](const Expr& e) { return e.op() == Op::Axis && e.name() == hint; };
  const bool is_taken =
      std::ranges::any_of(users, [&](const Expr& user) { return any_node(user, is_named); });
  return is_taken ? unused_axis(hint + "2", extent, users)
                  : Expr::make(Op::Axis, Type::Int, {simplify(extent)}, hint);
}

}  // namespace attnc::scan
