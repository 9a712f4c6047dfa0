#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Longer axes are not worth trying position by position.
constexpr int64_t kLongestSwap = 1024;

bool is_swap(const Expr& index, const Expr& axis) {
  const auto at = [&](const Expr& position) { return simplify(substitute(index, {{axis, position}})); };
  const int64_t count = axis.extent().integer();
  for (int64_t n = 0; n < count; ++n) {
    const Expr other = at(n);
    if (!other.is_const() || other.integer() < 0 || other.integer() >= count || !at(other).is(n))
      return false;
  }
  return true;
}

Expr resolve_swap(const Expr& sum) {
  if (sum.op() != Op::Sum || !sum[0].extent().is_const() || sum[0].extent().integer() > kLongestSwap)
    return {};
  const Expr& axis = sum[0];
  const Exprs conditions = flatten(sum[2], Op::And);
  for (const Expr& test : conditions) {
    if (test.op() != Op::Equal || test[1].op() != Op::Axis || test[1].same(axis) ||
        !test[1].extent().same(axis.extent()) || !is_swap(test[0], axis))
      continue;
    const Expr picked = select(all_of(subtract(conditions, {test})), sum[1], 0.0);
    const Expr position = substitute(test[0], {{axis, test[1]}});
    return simplify(substitute(picked, {{test[0], test[1]}, {axis, position}}));
  }
  return {};
}

}  // namespace

Algorithm resolve_swaps(const Algorithm& algorithm) {
  return algorithm.map([](const Expr& e) { return rewrite(e, {}, resolve_swap); });
}

}  // namespace attnc
