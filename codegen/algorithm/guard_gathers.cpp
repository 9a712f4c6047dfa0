#include <algorithm>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/reference.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Whether a term of a mask is affine in the axis, so that the loop's bounds keep to it, or ignores the axis.
bool limits_the_loop(const Expr& term, const Expr& axis) {
  const bool orders = (term.op() == Op::Less || term.op() == Op::LessEqual) && term[0].type() == Type::Int;
  return !term.depends_on(axis) || (orders && slope(term[1] - term[0], axis).has_value());
}

/// `read`, sent outside its tensor wherever the mask of `sum` hides its element from every row.
Expr guard_gather(const Expr& read, const Expr& sum, const Algorithm& algorithm) {
  Exprs indices = read.operands();
  const auto gathered =
      std::ranges::find_if(indices, [&](const Expr& index) { return !slope(index, sum[0]); });
  if (gathered == indices.end()) return read;
  const InputDecl* input = algorithm.find_input(read.name());
  const Exprs& shape = input != nullptr ? input->shape : algorithm.find_func(read.name())->shape;
  // A read at `i / 64` serves a block of rows, which a term in `i` itself would tell apart.
  ExprMap<Expr> blocks;
  for (const Expr& block :
       collect(read, [](const Expr& e) { return e.op() == Op::Div && e[0].op() == Op::Axis; })) {
    if (!block[0].same(sum[0]) && block[1].is_const()) blocks[block] = 0;
  }
  const Exprs axes = substitute(read, blocks).free_axes();
  Exprs terms = flatten(taking_part(sum), Op::And);
  std::erase_if(terms, [&](const Expr& term) {
    return limits_the_loop(term, sum[0]) || !subtract(substitute(term, blocks).free_axes(), axes).empty() ||
           term.same(simplify(0 <= *gathered)) ||
           term.same(simplify(*gathered < shape[gathered - indices.begin()]));
  });
  if (terms.empty()) return read;
  *gathered = select(all_of(terms), *gathered, -1);
  return read.with(indices);
}

Expr guard_factors(const Expr& sum, const Algorithm& algorithm) {
  const Rule in_factor = [&](const Expr& e) {
    return e.op() != Op::Read ? Expr() : e.type() == Type::Real ? guard_gather(e, sum, algorithm) : e;
  };
  // Scores and weights are dropped by the mask itself.
  const Expr value = rewrite(sum[1], [&](const Expr& e) {
    if (e.op() == Op::Mul) return Expr();
    return any_node(e, [](const Expr& part) { return is_reduction(part.op()); }) ? e : rewrite(e, in_factor);
  });
  return sum.with({sum[0], value, sum[2]});
}

}  // namespace

Algorithm guard_gathers(Algorithm algorithm) {
  for (FuncDecl& func : algorithm.funcs) {
    func.value = rewrite(func.value, {}, [&](const Expr& e) {
      return e.op() == Op::Sum && !taking_part(e).is(true) ? guard_factors(e, algorithm) : Expr();
    });
  }
  return algorithm;
}

}  // namespace attnc
