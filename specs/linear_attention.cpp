#include <functional>
#include <utility>

#include "attnc/dsl/error.h"
#include "attnc/specs/blocks/convolution.h"

namespace attnc::specs {
namespace {

/// With decays above 1, or long keys under the delta rule, the state grows without bound.
InputTraits log_decays() { return {.examples = Domain::range(-0.25, 0.0)}; }
InputTraits shares() { return {.examples = Domain::range(0.0, 1.0)}; }
InputTraits short_vectors(const Expr& width) {
  return {.examples = Domain::range(-1.5 / sqrt(width), 1.5 / sqrt(width))};
}

/// What linear attention reads, wherever that comes from.
struct Tokens {
  Axis h, d, e;
  Expr query_heads;
  Expr key_heads;
  /// Elements of a head's vector at the batch and time axes: along d for the first two, and along e for the
  /// value.
  std::function<Expr(const Expr& head)> query, key, value;
  /// Either may be undefined.
  Expr gate;
  Expr beta;
};

void attend_linearly(Spec& s, const RecurrentBatch& batch, const Tokens& tokens, DType dtype) {
  const Axis& b = batch.b;
  const auto& [h, d, e, query_heads, key_heads, query, key, value, gate, beta] = tokens;
  const bool l2norm = s.flag("l2norm");
  const auto normed = [l2norm, &tokens](const Expr& x) {
    return l2norm ? x / sqrt(sum(tokens.d, x * x) + 1e-6) : x;
  };
  s.require(key_heads >= 1 && h.extent() >= 1 && h.extent() % key_heads == 0,
            "'key_heads' must divide the number of value heads");

  const auto start = batch.state(s, "state", {h, d, e});
  const Scan memory = s.scan("memory", batch.t, {b, h, d, e}, start ? (*start)(batch.place(), h, d, e) : 0.0);
  const Expr k = normed(key(h / (h.extent() / key_heads)));
  const Expr kept = gate.defined() ? exp(gate) * memory.before(b, h, d, e) : memory.before(b, h, d, e);
  const Expr written = beta.defined() ? beta * (value(h) - sum(d, kept * k)) : value(h);
  memory.update(kept + k * written);

  const Axis o("o", max(h.extent(), query_heads));
  const Expr q = normed(query(o / (o.extent() / query_heads)));
  const auto& [sequences, length, rows] = batch.extents;
  s.output("out", dtype, {rows, length, o, e})(batch.row(), batch.token(), o, e) =
      sum(d, q * memory.after(b, o / (o.extent() / h.extent()), d, e)) *
      s.param("scale", 1.0 / sqrt(max(d.extent(), 1)));
  if (s.flag("states")) {
    s.output("states", accumulator_of(dtype), {rows, length, h, d, e})(batch.row(), batch.token(), h, d, e) =
        memory.after(b, h, d, e);
  }
  batch.keep(s, "state", start, accumulator_of(dtype), {h, d, e}, memory.last(b, h, d, e));
}

void linear_attention(Spec& s) {
  const auto extents = RecurrentBatch::Extents::declare(s);
  const auto& [sequences, length, rows] = extents;
  const Expr query_heads = s.comptime("heads", 4);
  const Axis h("h", s.comptime("kv_heads", query_heads));
  const Expr key_heads = s.comptime("key_heads", min(query_heads, h.extent()));
  const Axis d("d", s.comptime("key_dim", 64)), e("e", s.comptime("value_dim", d.extent()));
  s.require(query_heads >= 1 && max(query_heads, h.extent()) % min(query_heads, h.extent()) == 0,
            "'heads', of 'q', must divide 'kv_heads', of 'v', or be a multiple of it");

  const Input q = s.input("q", {rows, length, query_heads, d});
  const Input k = s.input("k", {rows, length, key_heads, d},
                          {.types = {q.dtype()}, .examples = short_vectors(d.extent()).examples});
  const Input v = s.input("v", {rows, length, h, e}, {.types = {q.dtype()}});
  const bool by_channel = s.rank_of("gate", 3) >= 4;
  const auto gate =
      s.optional_input("gate", by_channel ? Exprs{rows, length, h, d} : Exprs{rows, length, h}, log_decays());
  const auto beta = s.optional_input("beta", {rows, length, h}, shares());
  const RecurrentBatch batch(s, extents);
  const Expr b = batch.row(), t = batch.token();
  attend_linearly(
      s, batch,
      {h, d, e, query_heads, key_heads, [&](const Expr& head) { return q(b, t, head, d); },
       [&](const Expr& head) { return k(b, t, head, d); }, [&](const Expr& head) { return v(b, t, head, e); },
       gate ? (*gate)(by_channel ? Exprs{b, t, h, d} : Exprs{b, t, h}) : Expr(),
       beta ? (*beta)(b, t, h) : Expr()},
      q.dtype());
}

void causal_conv(Spec& s, bool is_dilated) {
  const auto extents = RecurrentBatch::Extents::declare(s);
  const Axis c("c", s.dim("channels", 64));
  const Expr dilation =
      is_dilated ? s.comptime("dilation", 1) : s.optional_param("dilation", Type::Int).value_or(1);
  if (is_dilated) s.require(dilation >= 1, "'dilation' must be at least 1");
  const Input x = s.input("x", {extents.rows, c, extents.length});
  const RecurrentBatch batch(s, extents);
  const Convolution convolve(s, x, "weight", batch, c, dilation);
  const auto bias = s.optional_input("bias", {c});
  const Expr total = bias ? convolve(c) + (*bias)(c) : convolve(c);
  s.output("out", x.dtype(), {extents.rows, c, extents.length})(batch.row(), c, batch.token()) =
      s.choice("activation", {"none", "silu"}) == "silu" ? silu(total) : total;
  convolve.keep_history(s);
}

/// A dilation sizes the state, so it is a dimension. Where none is given the definitions leave it out, since
/// tuning files know a spec by its definitions.
Algorithm with_any_dilation(Config config) {
  const bool is_dilated = config.options.contains("dilation");
  Spec s("causal_conv", std::move(config));
  causal_conv(s, is_dilated);
  return s.finish();
}

void gated_delta_net(Spec& s) {
  const auto extents = RecurrentBatch::Extents::declare(s);
  const auto& [sequences, length, rows] = extents;
  const Axis h("h", s.comptime("heads", 4));
  const Expr key_heads = s.comptime("key_heads", h.extent());
  const Axis d("d", s.comptime("key_dim", 64));
  const Expr key_channels = key_heads * d.extent();
  // No tensor has value_dim: it sizes the examples.
  const Axis c("c",
               s.comptime("channels", 2 * key_channels + h.extent() * s.comptime("value_dim", d.extent())));
  const Expr value_channels = c.extent() - 2 * key_channels;
  s.require(value_channels >= 0 && value_channels % h.extent() == 0,
            "the channels of 'qkv' must be 2 * 'key_heads' * 'key_dim' and a whole number for each head");
  const Axis e("e", value_channels / h.extent());

  const Input qkv = s.input("qkv", {rows, c, length}, short_vectors(d.extent() / 8 + 1));
  const RecurrentBatch batch(s, extents);
  const Convolution convolve(s, qkv, "conv_weight", batch, c);
  const Expr gate = s.input("gate", {rows, length, h}, log_decays())(batch.row(), batch.token(), h);
  const Expr beta = s.input("beta", {rows, length, h}, shares())(batch.row(), batch.token(), h);
  attend_linearly(
      s, batch,
      {h, d, e, key_heads, key_heads, [&](const Expr& head) { return silu(convolve(head * d.extent() + d)); },
       [&](const Expr& head) { return silu(convolve(key_channels + head * d.extent() + d)); },
       [&](const Expr& head) { return silu(convolve(2 * key_channels + head * e.extent() + e)); }, gate,
       beta},
      qkv.dtype());
  convolve.keep_history(s);
}

}  // namespace

std::vector<Variant> linear_attention_variants() {
  return {
      {"causal_conv", "a short convolution of each channel, whose history lasts between calls",
       [](Spec& s) { causal_conv(s, true); }, with_any_dilation},
      {"linear_attention", "attention through a recurrent state: plain, gated, delta or gated delta",
       linear_attention},
      {"gated_delta_net", "Qwen3-Next's mixer: a convolution, then the gated delta rule", gated_delta_net}};
}

}  // namespace attnc::specs
