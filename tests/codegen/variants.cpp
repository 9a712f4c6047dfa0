#include "variants.h"

#include <algorithm>

#include "attnc/dsl/error.h"

namespace attnc::testing {
namespace {

/// The axes and inputs that attention variants start from.
struct Attention {
  explicit Attention(Spec& spec) : s(spec) {}

  Expr score() const { return sum(d, q(h, i, d) * k(h, j, d)) * 0.25; }
  Expr causal() const { return j <= i + j.extent() - i.extent(); }
  void output(const Expr& value) const { s.output("out", q.dtype(), {h, i, e})(h, i, e) = value; }
  void attend(const Expr& scores, const Expr& visible = true) const {
    output(sum(j, softmax(j, scores, visible) * v(h, j, e)));
  }

  Spec& s;
  Axis h{"h", s.comptime("heads", 2)};
  Axis i{"i", s.dim("q_len", 37)};
  Axis j{"j", s.dim("kv_len", 53)};
  Axis d{"d", s.comptime("key_dim", 12)};
  Axis e{"e", s.comptime("value_dim", 19)};
  Input q = s.input("q", {h, i, d});
  Input k = s.input("k", {h, j, d});
  Input v = s.input("v", {h, j, e});
};

/// The same for variants that work on the rows of a matrix.
struct Matrix {
  explicit Matrix(Spec& spec) : s(spec) {}

  void output(const Expr& value) const { s.output("y", x.dtype(), {r, c})(r, c) = value; }
  void output_rows(const Expr& value) const { s.output("y", x.dtype(), {r})(r) = value; }

  Spec& s;
  Axis r{"r", s.dim("rows", 21)};
  Axis c{"c", s.dim("columns", 45)};
  Input x = s.input("x", {r, c});
};

// Weights other than one softmax.

void sigmoid_attention(const Attention& a) {
  a.output(sum(a.j, sigmoid(a.score() - log(a.j.extent())) * a.v(a.h, a.j, a.e), a.causal()));
}

/// Every function that is not in another variant, and a mask that is made of bits.
void special_functions(const Attention& a) {
  const Expr x = a.score();
  const Expr score =
      erf(x) + log_sigmoid(x) * expm1(0.1 * x) + pow(softplus(x), tanh(a.q(a.h, a.i, 0))) / 9 + log1p(x * x);
  a.attend(score, ((a.i >> 3) == (a.j >> 3)) ^ (((a.i ^ a.j) & 5) == (1 << a.h)));
}

void differential(const Attention& a) {
  const auto& [s, h, i, j, d, e, q, k, v] = a;
  const Axis half("half", d.extent() / 2);
  const auto attend = [&a, &half](const Expr& start) {
    const Expr score = sum(half, a.q(a.h, a.i, start + half) * a.k(a.h, a.j, start + half)) * 0.4;
    return sum(a.j, softmax(a.j, score, a.causal()) * a.v(a.h, a.j, a.e));
  };
  a.output(attend(0) - s.param("lambda", 0.6) * attend(half.extent()));
}

void two_masks(const Attention& a) {
  const auto& [s, h, i, j, d, e, q, k, v] = a;
  a.output(sum(j, softmax(j, a.score(), j <= i) * v(h, j, e)) +
           sum(j, softmax(j, -a.score(), j > i + 4) * v(h, j, e), j % 3 != 0));
}

void normalised_squares(const Attention& a) {
  const Expr weight = a.score() * a.score();
  a.output(sum(a.j, weight * a.v(a.h, a.j, a.e), a.causal()) / (1 + sum(a.j, weight, a.causal())));
}

/// At hidden positions the decay overflows, and the logarithm is NaN.
void channel_decay(const Attention& a) {
  const auto& [s, h, i, j, d, e, q, k, v] = a;
  a.output(sum(j, a.score() * exp(to_real((j - i) * (e + 1))) * v(h, j, e), j <= i));
}

void weighted_by_distance(const Attention& a) {
  const auto& [s, h, i, j, d, e, q, k, v] = a;
  a.output(sum(j, softmax(j, a.score(), j <= i) * log(i - j + 1) * v(h, j, e)));
}

void entropy(const Attention& a) {
  const Softmax p = softmax(a.j, a.score(), a.causal());
  a.s.output("entropy", a.q.dtype(), {a.h, a.i})(a.h, a.i) = p.lse() - sum(a.j, p * a.score());
}

void weight_received(const Attention& a) {
  a.s.output("received", a.q.dtype(), {a.h, a.j})(a.h, a.j) = sum(a.i, softmax(a.j, a.score(), a.causal()));
}

void best_score(const Attention& a) {
  a.s.output("best", a.q.dtype(), {a.h, a.i})(a.h, a.i) = max_over(a.j, a.score(), a.j < a.i);
}

void max_pooling(const Attention& a) { a.output(max_over(a.j, a.v(a.h, a.j, a.e), abs(a.i - a.j) < 3)); }

void softmax_per_channel(const Attention& a) { a.attend(a.score() * a.v(a.h, a.j, a.e), a.causal()); }

// Masks.

void documents(const Attention& a) {
  const Input asking = a.s.input("q_document", {a.i}, {.types = index_types()});
  const Input asked = a.s.input("kv_document", {a.j}, {.types = {DType::I64}});
  a.attend(a.score(), asking(a.i) == asked(a.j) && a.causal());
}

void prefix_lm(const Attention& a) {
  const Input prefix =
      a.s.input("prefix", {a.h}, {.types = index_types(), .domain = Domain::length(a.j.extent())});
  a.attend(a.score(), a.j <= a.i || a.j < prefix(a.h));
}

void neighbourhood(const Attention& a) {
  const Expr width = a.s.param("width", 7);
  a.attend(a.score(), abs(a.i / width - a.j / width) <= 1 && abs(a.i % width - a.j % width) <= 2);
}

/// The lengths are no multiples of the width, so the last patch and the last box are cut short.
void image_window(const Attention& a) {
  a.attend(a.score(), abs(a.i / 12 - a.j / 12) <= 1 && abs(clamp(a.i % 12, 2, 9) - a.j % 12) <= 2);
}

void video_window(const Attention& a) {
  const Expr dx = a.i % 4 - a.j % 4, dy = a.i / 4 % 4 - a.j % 16 / 4;
  a.attend(a.score(), a.j / 16 <= a.i / 16 && dx * dx <= 1 && abs(dy) <= 1);
}

void best_keys(const Attention& a) {
  const TopK best = top_k(a.j, a.score(), 5, a.causal());
  const Axis n = best.rank();
  const Softmax p = softmax(n, sum(a.d, a.q(a.h, a.i, a.d) * a.k(a.h, best, a.d)), best >= 0);
  a.output(sum(n, p * a.v(a.h, best, a.e)));
}

void dilated(const Attention& a) {
  a.attend(a.score(), (a.i - a.j) % 3 == 0 && 2 * a.j <= 3 * a.i + 5 && 3 * a.j > a.i - 4);
}

void block_mask(const Attention& a) {
  const Input table =
      a.s.input("table", {ceil_div(a.i.extent(), 8), ceil_div(a.j.extent(), 8)}, {.types = {DType::Bool}});
  a.attend(a.score(), !table(a.i / 8, a.j / 8) || a.i == a.j);
}

void block_list(const Attention& a) {
  const auto& [s, h, i, keys, d, e, q, k, v] = a;
  const Axis n("n", 3 * 8);
  const Input blocks =
      s.input("blocks", {ceil_div(i.extent(), 8), 3},
              {.types = index_types(), .domain = Domain::length(ceil_div(keys.extent(), 8))});
  const Expr j = blocks(i / 8, n / 8) * 8 + n % 8;
  a.output(sum(n, softmax(n, sum(d, q(h, i, d) * k(h, j, d)) * 0.25, j < keys.extent()) * v(h, j, e)));
}

void keys_up_to_the_query(const Attention& a) {
  const auto& [s, h, i, keys, d, e, q, k, v] = a;
  const Axis j("j", min(i + 1, keys.extent()));
  a.output(sum(j, softmax(j, sum(d, q(h, i, d) * k(h, j, d)) * 0.25) * v(h, j, e)));
}

void score_threshold(const Attention& a) { a.attend(a.score(), a.score() > -0.5 && a.causal()); }

// Scores.

void bucketed_bias(const Attention& a) {
  const Input table = a.s.input("table", {16, a.h});
  const Expr distance = abs(a.i - a.j);
  const Expr far = min(4 + to_int(log(distance / 3.9) * 1.7), 7);
  a.attend(a.score() + table(select(distance < 4, distance, far) + select(a.j > a.i, 8, 0), a.h));
}

void relative_keys(const Attention& a) {
  const auto& [s, h, i, j, d, e, q, k, v] = a;
  const Input table = s.input("table", {9, d});
  a.attend(sum(d, q(h, i, d) * (k(h, j, d) + table(clamp(j - i, -4, 4) + 4, d))) * 0.25);
}

void rotary(const Attention& a) {
  const Expr half = a.d.extent() / 2;
  const auto rotated = [&](const Input& x, const Axis& at) {
    const Expr angle = at * exp(-0.8 * (a.d % half) - 1);
    // One of the two partners is always out of range, and reads as 0.
    return x(a.h, at, a.d) * cos(angle) + (x(a.h, at, a.d - half) - x(a.h, at, a.d + half)) * sin(angle);
  };
  a.attend(sum(a.d, rotated(a.q, a.i) * rotated(a.k, a.j)) * 0.25, a.causal());
}

void shifted_keys(const Attention& a) {
  const auto& [s, h, i, j, d, e, q, k, v] = a;
  a.output(sum(j, softmax(j, sum(d, q(h, i + 1, d) * k(h, j - 1, d)) * 0.25) * v(h, j + 2, e - 1)));
}

void rms_norm(const Attention& a) {
  const Axis w("w", a.d.extent());
  const auto normed = [&](const Input& x, const Axis& at) {
    return x(a.h, at, a.d) / sqrt(sum(w, x(a.h, at, w) * x(a.h, at, w)) / w.extent() + 1e-6);
  };
  a.attend(sum(a.d, normed(a.q, a.i) * normed(a.k, a.j)) * 0.25, a.causal());
}

void projected_keys(const Attention& a) {
  const auto& [s, h, i, j, d, e, q, k, v] = a;
  const Axis c("c", d.extent());
  const Input weight = s.input("weight", {d, c});
  a.attend(sum(d, q(h, i, d) * sum(c, k(h, j, c) * weight(d, c))) * 0.1);
}

void additive(const Attention& a) {
  a.attend(sum(a.d, tanh(a.q(a.h, a.i, a.d) + a.k(a.h, a.j, a.d)), a.d != 3) * 0.25);
}

void talking_heads(const Attention& a) {
  const auto& [s, h, i, j, d, e, q, k, v] = a;
  const Axis g("g", h.extent());
  const Input mix = s.input("mix", {h, g});
  a.attend(sum(g, mix(h, g) * sum(d, q(g, i, d) * k(g, j, d))) * 0.25);
}

void runtime_widths(Spec& s) {
  const Axis i("i", s.dim("q_len", 37));
  const Axis j("j", s.dim("kv_len", 53));
  const Axis d("d", s.dim("key_dim", 12));
  const Axis e("e", s.dim("value_dim", 19));
  const Input q = s.input("q", {i, d});
  const Input k = s.input("k", {j, d});
  const Input v = s.input("v", {j, e});
  const Softmax p = softmax(j, sum(d, q(i, d) * k(j, d)) / sqrt(d.extent()), j <= i);
  s.output("out", q.dtype(), {i, e})(i, e) = sum(j, p * v(j, e));
  s.output("lse", q.dtype(), {i})(i) = p.lse();
}

// Programs that are not attention.

void matmul(const Matrix& m) {
  const Axis n("n", m.s.dim("outputs", 70));
  const Input w = m.s.input("w", {m.c, n});
  m.s.output("y", m.x.dtype(), {m.r, n})(m.r, n) = sum(m.c, m.x(m.r, m.c) * w(m.c, n));
}

void long_comptime_matmul(Spec& s) {
  const Axis r("r", s.dim("rows", 5));
  const Axis c("c", s.comptime("inner", 700));
  const Axis n("n", s.comptime("outputs", 9));
  const Input x = s.input("x", {r, c});
  const Input w = s.input("w", {n, c});
  s.output("y", x.dtype(), {r, n})(r, n) = sum(c, x(r, c) * w(n, c));
}

void gram_matrix(const Matrix& m) {
  const Axis other("other", m.r.extent());
  m.s.output("y", m.x.dtype(), {m.r, other})(m.r, other) = sum(m.c, m.x(m.r, m.c) * m.x(other, m.c));
}

void layer_norm(const Matrix& m) {
  const auto& [s, r, c, x] = m;
  const Expr centred = x(r, c) - sum(c, x(r, c)) / c.extent();
  m.output(centred / sqrt(sum(c, centred * centred) / c.extent() + 1e-5) * s.input("gain", {c})(c));
}

void row_softmax(const Matrix& m) { m.output(softmax(m.c, m.x(m.r, m.c), m.c != m.r, 0.5)); }

void running_sum(const Matrix& m) {
  const Axis t("t", m.c.extent());
  m.output(sum(t, m.x(m.r, t), t <= m.c));
}

void convolution(const Matrix& m) {
  const Axis tap("tap", 4);
  m.output(sum(tap, m.x(m.r, m.c - tap) * m.s.input("taps", {m.r, tap})(m.r, tap)));
}

void elementwise(const Matrix& m) {
  const Expr x = m.x(m.r, m.c);
  m.output(select(x > 0.0 && !(m.r == m.c), sqrt(abs(x)), max(tanh(x), -0.5)) + min(x, sigmoid(x)) +
           to_real(x < 1.0 || m.c < 3) + to_int(x * 4));
}

void transposition(const Matrix& m) { m.s.output("y", DType::F16, {m.c, m.r})(m.c, m.r) = m.x(m.r, m.c); }

void scalars(const Matrix& m) {
  const auto& [s, r, c, x] = m;
  s.output("total", x.dtype(), {})() = sum(r, sum(c, x(r, c) * x(r, c), c < r + 9));
  s.output("largest", x.dtype(), {})() = max_over(r, max_over(c, x(r, c)));
  s.output("corner", x.dtype(), {})() = x(0, 0) + s.input("shift", {})();
}

/// The last group of four is cut short, and 41 * (1 / 41) is below 1 in f32.
void buckets(const Matrix& m) {
  const auto& [s, r, c, x] = m;
  m.output_rows(sum(c, x(0, c / 4)) + sum(c, x(r, c) * to_int(to_real(c) / 41.0)));
}

void counts(const Matrix& m) {
  const auto& [s, r, c, x] = m;
  const Axis few("few", 5);
  m.output_rows(sum(c, 1.0) + sum(c, x(r, 0), c < r) + sum(few, x(r, 1)) + sum(c, x(r, c) > 0.0) +
                max_over(few, x(r, few)) + max_over(c, 2.0) + softmax(c, 0.0).lse());
}

void funcs(const Matrix& m) {
  const auto& [s, r, c, x] = m;
  const Func inlined = s.func("inlined", {r, c});
  const Func stored = s.func("stored", {r, c}).store();
  const Func reduced = s.func("reduced", {r});
  const Func recomputed = s.func("recomputed", {c}).recompute();
  inlined(r, c) = exp(x(r, c));
  stored(r, c) = inlined(r, c + 1) + 1;
  reduced(r) = sum(c, stored(r, c));
  recomputed(c) = max_over(r, stored(r - 1, c));
  m.output(stored(r, c - 2) / reduced(r) + recomputed(c + r));
}

void scattered_outputs(const Matrix& m) {
  const auto& [s, r, c, x] = m;
  s.output("spread", x.dtype(), {r, 2 * c.extent()}).pad(7)(r, 2 * c + 1) = x(r, c);
  s.output("diagonal", x.dtype(), {r, r})(r, r) = sum(c, x(r, c));
  s.output("flat", x.dtype(), {r.extent() * c.extent()})(r * c.extent() + c) = x(r, c);
  s.output("reversed", x.dtype(), {r, c})(r, c.extent() - 1 - c) = x(r, c);
}

void integer_arithmetic(const Matrix& m) {
  const auto& [s, r, c, x] = m;
  const Expr by = s.param("by", -4);
  const Expr n = c - 20;
  m.output(n / 3 + n % 5 * 2 + n / by * 3 + n % by * 5 + n / (r - 7) * 7 + n % (r - 7) + n / -6 + n % -6 +
           (4 * r - c) / 4 + x(r / 2, n % 7));
}

template <typename Start>
Variant with(std::string name, void (*define)(const Start&)) {
  return {std::move(name), "", [define](Spec& s) { define(Start(s)); }};
}

Variant with(std::string name, void (*define)(Spec&)) { return {std::move(name), "", define}; }

}  // namespace

const std::vector<Variant>& user_variants() {
#define NAMED(define) with(#define, define)
  static const std::vector<Variant> variants = {NAMED(sigmoid_attention),
                                                NAMED(differential),
                                                NAMED(two_masks),
                                                NAMED(normalised_squares),
                                                NAMED(channel_decay),
                                                NAMED(weighted_by_distance),
                                                NAMED(entropy),
                                                NAMED(weight_received),
                                                NAMED(best_score),
                                                NAMED(max_pooling),
                                                NAMED(softmax_per_channel),
                                                NAMED(documents),
                                                NAMED(prefix_lm),
                                                NAMED(neighbourhood),
                                                NAMED(image_window),
                                                NAMED(video_window),
                                                NAMED(best_keys),
                                                NAMED(dilated),
                                                NAMED(block_mask),
                                                NAMED(block_list),
                                                NAMED(keys_up_to_the_query),
                                                NAMED(score_threshold),
                                                NAMED(bucketed_bias),
                                                NAMED(relative_keys),
                                                NAMED(rotary),
                                                NAMED(shifted_keys),
                                                NAMED(rms_norm),
                                                NAMED(projected_keys),
                                                NAMED(additive),
                                                NAMED(talking_heads),
                                                NAMED(runtime_widths),
                                                NAMED(matmul),
                                                NAMED(long_comptime_matmul),
                                                NAMED(gram_matrix),
                                                NAMED(layer_norm),
                                                NAMED(row_softmax),
                                                NAMED(running_sum),
                                                NAMED(convolution),
                                                NAMED(elementwise),
                                                NAMED(transposition),
                                                NAMED(scalars),
                                                NAMED(buckets),
                                                NAMED(counts),
                                                NAMED(funcs),
                                                NAMED(scattered_outputs),
                                                NAMED(special_functions),
                                                NAMED(integer_arithmetic)};
#undef NAMED
  return variants;
}

const Variant& user_variant(std::string_view name) {
  const auto found = std::ranges::find(user_variants(), name, &Variant::name);
  if (found == user_variants().end()) internal_error("no test variant has that name");
  return *found;
}

}  // namespace attnc::testing
