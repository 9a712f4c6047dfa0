#include "attnc/specs/blocks/padded.h"

namespace attnc::specs {
namespace {

/// Each token has a forget gate, and a key's weight shrinks by the gates of all the tokens since.
void forgetting_attention(Spec& s) {
  const PaddedBatch a(s);
  const Axis& h = a.heads.h;
  const Axis t("t", a.kv_len);
  const Input log_forget = s.input("log_forget", {a.b, h, t}, {.examples = Domain::range(-0.2, 0.0)});
  const Func total = s.func("total", {a.b, h, t});
  total(a.b, h, t) = cumsum(t, log_forget(a.b, h, t));

  const Scores scores = a.scores(s);
  const Expr position = a.i + scores.q_offset();
  const Expr forgotten = total(a.b, h, position) - total(a.b, h, a.j);
  a.attend(s, scores.attend(s, a.query(), a.key(), forgotten, a.j <= position));
}

}  // namespace

std::vector<Variant> forgetting_variants() {
  return {{"forgetting_attention", "causal attention whose keys fade by a gate at each token",
           forgetting_attention}};
}

}  // namespace attnc::specs
