// Weights other than one softmax.

#include "attnc/specs/blocks/padded.h"

namespace attnc::specs {
namespace {

void sigmoid_attention(Spec& s) {
  const PaddedBatch a(s);
  const Scores scores = a.scores(s);
  // With this default, a row's weights start out summing to about 1.
  const Expr shift = s.optional_param("shift", Type::Real).value_or(-log(max(a.j.extent(), 1)));
  a.output(s, sum(a.j, sigmoid(scores.score(a.product(), shift)) * a.value(), scores.visible()));
}

void differential_attention(Spec& s) {
  const PaddedBatch a(s);
  const auto& [h, g, d, e] = a.heads;
  const Input q2 = s.input("q2", {a.b, h, a.i, d}, {.types = {a.q.dtype()}});
  const Input k2 = s.input("k2", {a.b, g, a.kv_len, d}, {.types = {a.q.dtype()}});
  const Input lambdas = s.input("lambdas", {h}, {.broadcast = true, .examples = Domain::range(0.2, 0.8)});
  const Scores scores = a.scores(s);
  const auto attend = [&](const Expr& product) {
    return sum(a.j, softmax(a.j, scores.score(product), scores.visible()) * a.value());
  };
  const Expr second = sum(d, q2(a.b, h, a.i, d) * k2(a.b, a.heads.group(), a.j, d));
  a.output(s, attend(a.product()) - lambdas(h) * attend(second));
}

}  // namespace

std::vector<Variant> weights_variants() {
  return {{"sigmoid_attention", "a sigmoid of each score in place of the softmax", sigmoid_attention},
          {"differential_attention", "the difference of two softmaxes over the same values",
           differential_attention}};
}

}  // namespace attnc::specs
