#include "attnc/dsl/spec.h"

namespace attnc::specs {
namespace {

void merge(Spec& s) {
  const Axis n("n", s.dim("part_count", 4));
  const Axis r("r", s.dim("rows", 256));
  const Axis e("e", s.comptime("value_dim", 64));
  const Input parts = s.input("parts", {n, r, e});
  const Input parts_lse = s.input("parts_lse", {n, r});

  const Softmax share = softmax(n, parts_lse(n, r));
  // An empty part weighs nothing, but zero times whatever it holds could still be NaN.
  const Expr part = select(parts_lse(n, r) == -kInfinity, 0.0, parts(n, r, e));
  s.output("out", parts.dtype(), {r, e})(r, e) = sum(n, share * part);
  s.output("lse", accumulator_of(parts.dtype()), {r})(r) = share.lse();
}

}  // namespace

std::vector<Variant> merge_variants() {
  return {{"merge", "joins attention over disjoint sets of keys, by each part's lse", merge}};
}

}  // namespace attnc::specs
