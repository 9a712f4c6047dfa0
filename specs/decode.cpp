#include "attnc/specs/blocks/scores.h"
#include "attnc/specs/blocks/sequences.h"

namespace attnc::specs {
namespace {

void decode(Spec& s) {
  const Axis b("b", s.dim("batch", 2));
  const Heads heads = Heads::declare(s);
  const auto& [h, g, d, e] = heads;
  const Expr kv_len = s.dim("kv_len", 4096);

  const Input q = s.input("q", {b, h, d});
  const Input k = s.input("k", {b, g, kv_len, d}, {.types = {q.dtype()}});
  const Input v = s.input("v", {b, g, kv_len, e}, {.types = {q.dtype()}});
  const Axis i("i", 1);
  const Axis j = padded_keys(s, b, kv_len);
  const Softmax p = Scores(s, heads, i, j).attend(s, q(b, h, d), k(b, heads.group(), j, d));

  const DType real = accumulator_of(q.dtype());
  const Axis which("which", 2);
  s.output("out", q.dtype(), {b, h, e})(b, h, e) = sum(j, p * v(b, heads.group(), j, e));
  s.output("lse", real, {b, h})(b, h) = p.lse();
  s.output("statistics", real, {b, h, which})(b, h, which) = select(which == 0, p.max(), p.sum());
}

}  // namespace

std::vector<Variant> decode_variants() {
  return {{"decode", "one new token per sequence against a padded cache", decode}};
}

}  // namespace attnc::specs
