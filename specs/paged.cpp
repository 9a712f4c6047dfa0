#include "attnc/specs/blocks/pages.h"

namespace attnc::specs {
namespace {

/// Attention whose keys and values have a pool of pages each.
class TwoPools {
 public:
  TwoPools(Spec& s, int64_t q_len, int64_t kv_len) : format_(s), batch_(s, declare_heads(s), q_len, kv_len) {}

  const PagedBatch& batch() const { return batch_; }

  void attend(Spec& s, const Expr& mask) const {
    const PagedBatch& a = batch_;
    const auto& [h, g, d, e] = a.heads;
    const Expr key = a.pool(s, "k", {g, format_.stored_width(s, d)}, format_)({a.heads.group(), d});
    const Expr width = format_.stored_width(s, e);
    const Expr value =
        a.pool(s, "v", {g, value_bytes_.defined() ? value_bytes_ : width}, format_)({a.heads.group(), e});
    a.attend(s, a.scores.attend(s, a.query(), key, {}, mask), value);
  }

 private:
  /// Only the pages tell how wide a value is, and with nibbles they do so in bytes.
  Heads declare_heads(Spec& s) {
    if (!format_.has_nibbles()) return Heads::declare(s);
    Heads heads = Heads::declare(s, false, [&](const Expr& key_dim) {
      const std::optional<int64_t> given = s.given_dim("value_dim");
      value_bytes_ = s.comptime("value_bytes", (given ? Expr(*given) : key_dim) / 2);
      return 2 * value_bytes_;
    });
    s.require(heads.e.extent() == 2 * value_bytes_,
              "with 4-bit pages, 'value_dim' must be twice the last extent of 'v_pages'");
    return {heads.h, heads.g, heads.d, {"e", 2 * value_bytes_}};
  }

  PageFormat format_;
  Expr value_bytes_;
  PagedBatch batch_;
};

void paged(Spec& s) { TwoPools(s, 1, 1024).attend(s, true); }

/// The queries are drafts, whose keys come last. Each sees all the accepted keys, and its own ancestors.
void tree_attention(Spec& s) {
  constexpr int64_t kDrafts = 8;
  const TwoPools pools(s, kDrafts, 256);
  const PagedBatch& a = pools.batch();
  const Input tree = s.input("tree_mask", {a.total_q, s.dim("tree_size", kDrafts)}, {.types = {DType::Bool}});
  const Expr draft = a.j - (a.j.extent() - a.i.extent());
  pools.attend(s, draft < 0 || tree(a.i.packed(), draft));
}

/// With the up-projections absorbed into the queries and the output, all heads share one vector a token. Its
/// start is the value, and the rest is the key's rotary part.
void mla(Spec& s) {
  const Axis h("h", s.comptime("heads", 16)), d("d", s.comptime("key_dim", 576));
  const Axis e("e", s.comptime("value_dim", min(d.extent(), 512)));
  s.require(e.extent() <= d.extent(), "'value_dim' must be at most 'key_dim'");
  const PagedBatch a(s, {h, {"g", 1}, d, e}, 1, 256);
  const PageFormat format(s);
  const PagedBatch::Pool latent = a.pool(s, "kv", {format.stored_width(s, d)}, format);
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
