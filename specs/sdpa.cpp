#include "attnc/dsl/error.h"
#include "attnc/specs/blocks/descaled.h"
#include "attnc/specs/blocks/scores.h"
#include "attnc/specs/blocks/sequences.h"

namespace attnc::specs {
namespace {

/// Orders axes for one rank and layout. Rank 3 has no head axis, and rank 2 no batch axis either.
struct Layout {
  size_t rank;
  bool heads_second;

  /// The order of lse, weights, bias and mask.
  Exprs rows(const Expr& b, const Expr& h, Exprs rest) const {
    if (rank == 4) rest.insert(rest.begin(), h);
    if (rank >= 3) rest.insert(rest.begin(), b);
    return rest;
  }

  /// The order of q, k, v and out.
  Exprs tokens(const Expr& b, const Expr& h, const Expr& position, const Expr& width) const {
    return rank == 4 && !heads_second ? Exprs{b, position, h, width} : rows(b, h, {position, width});
  }
};

void project(Spec& s, const Layout& layout, const Heads& heads, const Axis& b, const Axis& i, const Func& out,
             DType dtype) {
  const auto& [h, g, d, e] = heads;
  const Axis c("c", s.comptime("out_dim", h.extent() * e.extent()));
  const auto weight = s.optional_input("out_weight", {c, h.extent() * e.extent()});
  const auto bias = s.optional_input("out_bias", {c});
  if (bias && !weight) refuse("'out_bias' is given without 'out_weight'");
  if (!weight) return;

  const Expr product = sum(h, sum(e, out(layout.tokens(b, h, i, e)) * (*weight)(c, h * e.extent() + e)));
  const Exprs at = layout.rank == 2 ? Exprs{i, c} : Exprs{b, i, c};
  s.output("projected", dtype, at)(at) = bias ? product + (*bias)(c) : product;
}

void sdpa(Spec& s) {
  const Layout layout{s.rank_of("q", 4), s.choice("layout", {"bhsd", "bshd"}) == "bhsd"};
  if (layout.rank < 2 || layout.rank > 4) refuse("'q' has {} axes, but it must have 2, 3 or 4", layout.rank);

  const Axis b("b", layout.rank == 2 ? 1 : s.dim("batch", 1));
  const Heads heads = Heads::declare(s, layout.rank < 4);
  const auto& [h, g, d, e] = heads;
  const Axis i("i", s.dim("q_len", 512));
  const Expr kv_len = s.dim("kv_len", 512);

  const Input q = s.input("q", layout.tokens(b, h, i, d), {.types = token_types()});
  const Input k = s.input("k", layout.tokens(b, g, kv_len, d), {.types = {q.dtype()}});
  const Input v = s.input("v", layout.tokens(b, g, kv_len, e), {.types = {q.dtype()}});
  const Descales descales(s, q.dtype(), layout.rows(b, g, {}), layout.rows(b, heads.group(), {}));
  const DType dtype = descales.result_type();
  const Exprs score_shape = layout.rows(b, h, {i, kv_len});
  const auto bias = s.optional_input("bias", score_shape, {.broadcast = true});
  const auto mask = s.optional_input("mask", score_shape, {.types = {DType::Bool}, .broadcast = true});
  const Axis j = padded_keys(s, b, kv_len);

  const Exprs at = layout.rows(b, h, {i, j});
  const Scores scores(s, heads, i, j);
  const Expr product = sum(d, q(layout.tokens(b, h, i, d)) * k(layout.tokens(b, heads.group(), j, d)));
  const Softmax p = scores.normalise(s, scores.score(descales.product(product), bias ? (*bias)(at) : Expr()),
                                     mask ? (*mask)(at) : true);

  const Expr weight = with_dropout(s, p, {b, h, i, j});
  const Func out = s.output("out", dtype, layout.tokens(b, h, i, e));
  out(layout.tokens(b, h, i, e)) = descales.values(sum(j, weight * v(layout.tokens(b, heads.group(), j, e))));
  const Exprs row = layout.rows(b, h, {i});
  s.output("lse", accumulator_of(q.dtype()), row)(row) = p.lse();
  if (s.flag("weights")) s.output("weights", dtype, score_shape)(at) = weight;
  project(s, layout, heads, b, i, out, dtype);
}

}  // namespace

std::vector<Variant> sdpa_variants() {
  return {
      {"sdpa", "scaled dot-product attention over a padded batch, with an optional output projection", sdpa}};
}

}  // namespace attnc::specs
