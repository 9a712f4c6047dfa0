#include "attnc/specs/blocks/pages.h"

namespace attnc::specs {
namespace {

void attend_over_pages(Spec& s, const PagedBatch& a, const Expr& mask) {
  const auto& [h, g, d, e] = a.heads;
  const Expr key = a.pool(s, "k", {g, d})({a.heads.group(), d});
  const Expr value = a.pool(s, "v", {g, e})({a.heads.group(), e});
  a.attend(s, a.scores.attend(s, a.query(), key, {}, mask), value);
}

void paged(Spec& s) { attend_over_pages(s, PagedBatch(s, Heads::declare(s)), true); }

/// The queries are drafts, whose keys come last. Each sees all the accepted keys, and its own ancestors.
void tree_attention(Spec& s) {
  constexpr int64_t kDrafts = 8;
  const PagedBatch a(s, Heads::declare(s), kDrafts, 256);
  const Input tree = s.input("tree_mask", {a.total_q, s.dim("tree_size", kDrafts)}, {.types = {DType::Bool}});
  const Expr draft = a.j - (a.j.extent() - a.i.extent());
  attend_over_pages(s, a, draft < 0 || tree(a.i.packed(), draft));
}

/// With the up-projections absorbed into the queries and the output, all heads share one vector a token. Its
/// start is the value, and the rest is the key's rotary part.
void mla(Spec& s) {
  const Axis h("h", s.comptime("heads", 16)), d("d", s.comptime("key_dim", 576));
  const Axis e("e", s.comptime("value_dim", min(d.extent(), 512)));
  s.require(e.extent() <= d.extent(), "'value_dim' must be at most 'key_dim'");
  const PagedBatch a(s, {h, {"g", 1}, d, e}, 1, 256);
  const PagedBatch::Pool latent = a.pool(s, "kv", {d});
  a.attend(s, a.scores.attend(s, a.query(), latent({d})), latent({e}));
}

}  // namespace

std::vector<Variant> paged_variants() {
  return {{"paged", "prefill and decode in one batch, against a paged cache that may be quantised", paged},
          {"tree_attention", "speculative decoding on a paged cache, under the mask of a tree of drafts",
           tree_attention},
          {"mla", "multi-head latent attention in its absorbed form, on a paged cache", mla}};
}

}  // namespace attnc::specs
