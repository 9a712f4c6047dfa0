#include "attnc/codegen/analysis/axes.h"

#include <algorithm>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

bool is_short(const Expr& axis, const Algorithm& algorithm) {
  return !any_node(axis.extent(), [&](const Expr& e) {
    if (e.op() != Op::Symbol) return e.op() == Op::Read || e.op() == Op::Axis;
    const auto dim = std::ranges::find(algorithm.dims, e.name(), &DimDecl::name);
    return dim == algorithm.dims.end() || !dim->comptime;
  });
}

bool is_in_slabs(const FuncDecl& func) {
  return func.is_backward && func.placement == Placement::Stored && !func.is_padded &&
         !func.indices.empty() && func.indices[0].op() == Op::Div;
}

Exprs long_axes(Exprs axes, const Algorithm& algorithm) {
  std::erase_if(axes, [&](const Expr& axis) { return is_short(axis, algorithm); });
  return axes;
}

bool is_ragged(const Expr& axis) {
  return any_node(axis.extent(), [](const Expr& e) { return e.op() == Op::Read || e.op() == Op::Axis; });
}

Interval limits_before_binding(const Expr& e, const Algorithm& algorithm) {
  // A symbol does not say that it is never negative, which dividing by it needs.
  ExprMap<Expr> signed_as;
  ExprMap<Expr> restored;
  for (const DimDecl& dim : algorithm.dims) {
    if (!dim.comptime) continue;
    signed_as[symbol(dim.name)] = natural(dim.name);
    restored[natural(dim.name)] = symbol(dim.name);
  }
  Interval found = limits(substitute(e, signed_as), algorithm);
  for (Expr* end : {&found.low, &found.high}) {
    if (end->defined()) *end = substitute(*end, restored);
  }
  return found;
}

Expr room_for(const Expr& axis, const Algorithm& algorithm) {
  if (!is_ragged(axis)) return axis.extent();
  const Expr most = limits_before_binding(axis.extent(), algorithm).high;
  return most.defined() ? simplify(max(most, 0)) : longest(axis, algorithm);
}

const Exprs& shape_of(std::string_view tensor, const Algorithm& algorithm) {
  const InputDecl* input = algorithm.find_input(tensor);
  return input != nullptr ? input->shape : algorithm.find_func(tensor)->shape;
}

FuncDecl func_over(std::string name, const Exprs& axes, const Expr& value, const FuncDecl& model,
                   const Algorithm& algorithm) {
  FuncDecl func{.name = std::move(name),
                .placement = Placement::Stored,
                .dtype = algorithm.real_type(),
                .value = value};
  Exprs placed;
  for (size_t n = 0; n < model.indices.size(); ++n) {
    const Expr& index = model.indices[n];
    const Exprs own = index.free_axes();
    const bool is_apart =
        index.op() == Op::Axis || intersect(own, free_axes(subtract(model.indices, {index}))).empty();
    if (own.empty() || !subtract(own, axes).empty() || !is_apart) continue;
    func.indices.push_back(index);
    func.shape.push_back(model.shape[n]);
    // A ragged axis brings the axes of its extent along, but does not tell their positions.
    placed = unite(placed, index.op() == Op::Axis ? Exprs{index} : own);
  }
  for (const Expr& axis : subtract(axes, placed)) {
    func.indices.push_back(axis);
    func.shape.push_back(room_for(axis, algorithm));
  }
  return func;
}

}  // namespace attnc
