#include "attnc/specs/blocks/padded.h"

#include "attnc/specs/blocks/sequences.h"

namespace attnc::specs {

PaddedBatch::PaddedBatch(Spec& s)
    : b("b", s.dim("batch", 1)),
      heads(Heads::declare(s)),
      i("i", s.dim("q_len", 128)),
      kv_len(s.dim("kv_len", i.extent())),
      q(s.input("q", {b, heads.h, i, heads.d})),
      k(s.input("k", {b, heads.g, kv_len, heads.d}, {.types = {q.dtype()}})),
      v(s.input("v", {b, heads.g, kv_len, heads.e}, {.types = {q.dtype()}})),
      j(padded_keys(s, b, kv_len)) {}

void PaddedBatch::output(Spec& s, const Expr& result) const {
  const Exprs at = {b, heads.h, i, heads.e};
  s.output("out", q.dtype(), at)(at) = result;
}

void PaddedBatch::attend(Spec& s, const Softmax& weights) const {
  output(s, sum(j, weights * value()));
  s.output("lse", accumulator_of(q.dtype()), {b, heads.h, i})(b, heads.h, i) = weights.lse();
}

}  // namespace attnc::specs
