#include "attnc/dsl/error.h"
#include "attnc/dsl/spec.h"

namespace attnc::specs {
namespace {

void gate_attention(Spec& s) {
  const Axis b("b", s.dim("batch", 1)), m("m", s.dim("rows", 8)), i("i", s.dim("q_len", 128));
  const Axis h("h", s.comptime("heads", 4)), c("c", s.comptime("key_dim", 32));
  const Axis a("a", s.comptime("model_dim", 128));
  const Input query = s.input("query", {b, m, i, a});

  // One tensor of weights projects the query three ways, or else a second sequence gives the keys and values.
  const bool is_merged =
      !s.has("key") && !s.has("query_weight") && !s.has("key_weight") && !s.has("value_weight");
  if (!is_merged && s.has("qkv_weight"))
    refuse(
        "'qkv_weight' takes the place of 'key', 'query_weight', 'key_weight' and 'value_weight'; give one "
        "form");
  const Axis j("j", is_merged ? i.extent() : s.dim("kv_len", i.extent()));
  const Func q = s.func("q", query.dtype(), {b, m, h, i, c});
  const Func k = s.func("k", query.dtype(), {b, m, h, j, c});
  const Func v = s.func("v", query.dtype(), {b, m, h, j, c});
  if (is_merged) {
    const Input weight = s.input("qkv_weight", {3, h, c, a});
    for (const char* other : {"key", "query_weight", "key_weight", "value_weight"})
      s.optional_input(other, {});
    q(b, m, h, i, c) = sum(a, query(b, m, i, a) * weight(0, h, c, a));
    k(b, m, h, j, c) = sum(a, query(b, m, j, a) * weight(1, h, c, a));
    v(b, m, h, j, c) = sum(a, query(b, m, j, a) * weight(2, h, c, a));
  } else {
    const Axis f("f", s.comptime("memory_dim", a.extent()));
    const Input key = s.input("key", {b, m, j, f});
    q(b, m, h, i, c) = sum(a, query(b, m, i, a) * s.input("query_weight", {a, h, c})(a, h, c));
    k(b, m, h, j, c) = sum(f, key(b, m, j, f) * s.input("key_weight", {f, h, c})(f, h, c));
    v(b, m, h, j, c) = sum(f, key(b, m, j, f) * s.input("value_weight", {f, h, c})(f, h, c));
  }

  Expr score = sum(c, q(b, m, h, i, c) * k(b, m, h, j, c)) / sqrt(max(c.extent(), 1));
  score = score + s.input("src_mask", {b, m, 1, 1, j})(b, m, 0, 0, j);
  if (const auto bias = s.optional_input("nonbatched_bias", {b, 1, h, i, j}))
    score = score + (*bias)(b, 0, h, i, j);
  const Softmax p = softmax(j, score);

  Expr gate = 1.0;
  if (const auto weight = s.optional_input("gate_weight", {a, h, c})) {
    gate = sigmoid(sum(a, query(b, m, i, a) * (*weight)(a, h, c)) + s.input("gate_bias", {h, c})(h, c));
  } else if (s.optional_input("gate_bias", {h, c})) {
    refuse("'gate_bias' is given without 'gate_weight'");
  }
  const Func mixed = s.func("mixed", query.dtype(), {b, m, h, i, c});
  mixed(b, m, h, i, c) = gate * sum(j, p * v(b, m, h, j, c));

  const Input out_weight = s.input("out_weight", {h, c, a});
  s.output("out", query.dtype(), {b, m, i, a})(b, m, i, a) =
      sum(h, sum(c, mixed(b, m, h, i, c) * out_weight(h, c, a))) + s.input("out_bias", {a})(a);
  s.output("lse", accumulator_of(query.dtype()), {b, m, h, i})(b, m, h, i) = p.lse();
  if (s.flag("weights")) s.output("weights", query.dtype(), {b, m, h, i, j})(b, m, h, i, j) = p;
}

}  // namespace

std::vector<Variant> gate_attention_variants() {
  return {{"gate_attention", "AlphaFold's gated attention layer, with its projections", gate_attention}};
}

}  // namespace attnc::specs
