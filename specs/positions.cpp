// Ways to tell attention where its tokens are.

#include "attnc/specs/blocks/padded.h"

namespace attnc::specs {
namespace {

void rotary_attention(Spec& s) {
  const PaddedBatch a(s);
  const Expr width = a.heads.d.extent();
  const Axis pair("pair", s.comptime("pairs", width / 2));
  const Axis rest("rest", width - 2 * pair.extent());
  const Expr positions = s.dim("positions", a.kv_len);
  s.require(rest.extent() >= 0, "'cos' may have at most one column for every two of 'key_dim'");
  s.require(positions >= a.kv_len, "'cos' must have a row for each key");
  const Input cosines = s.input("cos", {positions, pair}, {.examples = Domain::range(-1.0, 1.0)});
  const Input sines = s.input("sin", {positions, pair}, {.examples = Domain::range(-1.0, 1.0)});
  const Scores scores = a.scores(s);

  const Expr offset = scores.q_offset().op() == Op::Symbol ? scores.q_offset() : a.kv_len - a.i.extent();
  s.require(a.i.extent() == 0 || (offset >= 0 && offset + a.i.extent() <= positions),
            "'cos' must have a row for each query's position");

  const bool interleaved = s.flag("interleaved");
  const Expr first = interleaved ? 2 * pair : Expr(pair);
  const Expr second = first + (interleaved ? 1 : pair.extent());
  const auto query = [&](const Expr& column) { return a.q(a.b, a.heads.h, a.i, column); };
  const auto key = [&](const Expr& column) { return a.k(a.b, a.heads.group(), a.j, column); };
  const auto turned = [&](const auto& x, const Expr& at) {
    return std::pair(x(first) * cosines(at, pair) - x(second) * sines(at, pair),
                     x(second) * cosines(at, pair) + x(first) * sines(at, pair));
  };
  const auto [q1, q2] = turned(query, a.i + scores.q_offset());
  const auto [k1, k2] = turned(key, a.j);
  const Expr plain = 2 * pair.extent() + rest;
  const Expr product = sum(pair, q1 * k1) + sum(pair, q2 * k2) + sum(rest, query(plain) * key(plain));
  a.attend(s, scores.normalise(s, scores.score(product)));
}

/// Half of the buckets hold one distance each, and the others grow geometrically up to `farthest`.
Expr bucket_of(const Expr& distance, const Expr& buckets, const Expr& farthest) {
  const Expr exact = buckets / 2;
  const Expr share = log(to_real(max(distance, 1)) / exact) / log(to_real(farthest) / exact);
  // Some distances lie exactly on an edge, where rounding must not pick the bucket.
  return select(distance < exact, distance,
                min(exact + to_int(share * (buckets - exact) + 1e-5), buckets - 1));
}

void t5_attention(Spec& s) {
  const PaddedBatch a(s);
  const Axis& h = a.heads.h;
  const Expr buckets = s.comptime("buckets", 32);
  const Input table = s.input("bias_table", {buckets, h});
  const Expr farthest = s.param("max_distance", 128);
  s.require(buckets >= 4 && farthest > buckets / 2,
            "there must be at least 4 'buckets', and 'max_distance' must pass half of them");
  const Scores scores = a.scores(s, 1.0);

  // The bias is the same along each diagonal of the scores, so it is looked up once for each.
  const Axis diagonal("diagonal", a.i.extent() + a.kv_len);
  const Expr behind = diagonal - a.kv_len + scores.q_offset();
  const Expr bucket =
      scores.is_causal() ? bucket_of(max(behind, 0), buckets, farthest)
                         : bucket_of(abs(behind), buckets / 2, farthest) + select(behind < 0, buckets / 2, 0);
  const Func bias = s.func("bias", {a.b, h, diagonal}).store();
  bias(a.b, h, diagonal) = table(bucket, h);
  a.attend(s, scores.attend(s, a.query(), a.key(), bias(a.b, h, a.i - a.j + a.kv_len)));
}

}  // namespace

std::vector<Variant> positions_variants() {
  return {{"rotary_attention",
           "attention that turns its queries and keys by their positions as it reads them", rotary_attention},
          {"t5_attention", "attention with T5's learned bias for each bucket of distances", t5_attention}};
}

}  // namespace attnc::specs
