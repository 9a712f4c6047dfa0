#include "attnc/codegen/algorithm/bind.h"

#include <algorithm>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

bool has_source(const std::vector<DimSource>& sources, const std::string& dim) {
  return std::ranges::find(sources, dim, &DimSource::dim) != sources.end();
}

/// Adds a source if an extent is linear in one dimension that has none yet.
bool solve(std::vector<DimSource>& sources, const InputDecl& input, size_t axis) {
  const auto is_unknown = [&](const Expr& e) {
    return e.op() == Op::Symbol && !has_source(sources, e.name());
  };
  Linear rest = Linear::of(input.shape[axis]);
  const Linear unknown = rest.take([&](const Linear::Term& term) { return any_node(term.atom, is_unknown); });
  if (unknown.terms.size() != 1 || !is_unknown(unknown.terms[0].atom)) return false;
  sources.push_back(
      {unknown.terms[0].atom.name(), input.name, axis, rest.to_expr(), unknown.terms[0].factor});
  return true;
}

}  // namespace

std::vector<DimSource> find_dim_sources(const Algorithm& algorithm) {
  std::vector<DimSource> sources;
  for (bool progress = true; progress;) {
    progress = false;
    for (const InputDecl& input : algorithm.inputs) {
      for (size_t axis = 0; axis < input.shape.size(); ++axis) progress |= solve(sources, input, axis);
    }
  }
  return sources;
}

Algorithm bind(const Algorithm& algorithm, const Symbols& symbols) {
  const std::vector<DimSource> sources = find_dim_sources(algorithm);
  const auto is_constant = [&](const DimDecl& dim) { return dim.comptime || !has_source(sources, dim.name); };
  ExprMap<Expr> values;
  for (const DimDecl& dim : algorithm.dims) {
    values[symbol(dim.name)] =
        is_constant(dim) ? Expr::constant(Type::Int, symbols.at(dim.name)) : natural(dim.name);
  }
  // Gradients are derived before binding, so nothing is left to stop.
  const auto unstop = [](const Expr& e) { return e.op() == Op::StopGradient ? e[0] : Expr(); };
  Algorithm bound =
      algorithm.map([&](const Expr& e) { return simplify(rewrite(substitute(e, values), {}, unstop)); });
  std::erase_if(bound.dims, is_constant);
  std::erase_if(bound.requirements,
                [](const Requirement& requirement) { return requirement.condition.is(true); });
  for (const ParamDecl& param : bound.params) {
    if (!param.value.is_const()) {
      refuse("the default of '{}' is '{}', but it may use only compile-time dimensions", param.name,
             to_string(param.value));
    }
  }
  return bound;
}

}  // namespace attnc
