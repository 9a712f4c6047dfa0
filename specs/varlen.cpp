#include "attnc/specs/blocks/descaled.h"
#include "attnc/specs/blocks/scores.h"
#include "attnc/specs/blocks/sequences.h"

namespace attnc::specs {
namespace {

void varlen(Spec& s) {
  const Axis b("b", s.dim("batch", 4));
  const Heads heads = Heads::declare(s);
  const auto& [h, g, d, e] = heads;
  // No tensor has q_len or kv_len: they size the examples, per sequence.
  const Expr total_q = s.dim("total_q", b.extent() * s.dim("q_len", 256));
  const Expr total_kv = s.dim("total_kv", b.extent() * s.dim("kv_len", 256));

  const Input q = s.input("q", {total_q, h, d}, {.types = token_types()});
  const Input k = s.input("k", {total_kv, g, d}, {.types = {q.dtype()}});
  const Input v = s.input("v", {total_kv, g, e}, {.types = {q.dtype()}});
  const Descales descales(s, q.dtype(), {b, g}, {b, heads.group()});
  const Axis i = packed_axis(s, "i", "q_offsets", b, total_q);
  const Axis j = packed_axis(s, "j", "kv_offsets", b, total_kv);
  const Scores scores(s, heads, i, j);
  const Expr product = sum(d, q(i.packed(), h, d) * k(j.packed(), heads.group(), d));
  const Softmax p = scores.normalise(s, scores.score(descales.product(product)));

  const Expr weight = with_dropout(s, p, {b, h, i, j});
  s.output("out", descales.result_type(), {total_q, h, e})(i.packed(), h, e) =
      descales.values(sum(j, weight * v(j.packed(), heads.group(), e)));
  s.output("lse", accumulator_of(q.dtype()), {total_q, h}).pad(-kInfinity)(i.packed(), h) = p.lse();
}

}  // namespace

std::vector<Variant> varlen_variants() {
  return {{"varlen", "sequences of different lengths, packed end to end", varlen}};
}

}  // namespace attnc::specs
