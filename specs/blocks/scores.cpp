#include "attnc/specs/blocks/scores.h"

namespace attnc::specs {
namespace {

/// Farther than any key from any query.
constexpr int64_t kFar = 4 * kMaxElements;

std::optional<Expr> declare_window(Spec& s, const std::string& name) {
  const std::optional<Expr> window = s.optional_param(name, Type::Int);
  if (!window) return std::nullopt;
  s.require(*window >= -1, "'" + name + "' must be at least 0, or -1 for no window");
  return select(*window < 0, kFar, *window);
}

}  // namespace

Scores::Scores(Spec& s, Heads heads, Positions queries, Positions keys, const Expr& scale)
    : heads_(std::move(heads)),
      i_(std::move(queries)),
      j_(std::move(keys)),
      scale_(s.param("scale", scale.defined() ? to_real(scale) : heads_.usual_scale())),
      q_offset_(j_.count - i_.count),
      causal_(s.flag("causal")),
      left_(declare_window(s, "window_left")),
      right_(declare_window(s, "window_right")),
      softcap_(s.optional_param("softcap", Type::Real)),
      slopes_(s.optional_input("alibi_slopes", {heads_.h})) {
  if (const std::optional<Expr> q_offset = s.optional_param("q_offset", Type::Int)) {
    s.require(abs(*q_offset) <= kMaxElements, "'q_offset' must be from -2^48 to 2^48");
    q_offset_ = *q_offset;
  }
  if (softcap_) s.require(*softcap_ >= 0.0, "'softcap' must be positive, or 0 for no cap");
}

Expr Scores::first_key(const Expr& query) const { return left_ ? query + q_offset_ - *left_ : 0; }

Expr Scores::last_key(const Expr& query) const {
  if (causal_) return query + q_offset_;
  return right_ ? query + q_offset_ + *right_ : kFar;
}

Expr Scores::score(const Expr& product, const Expr& bias) const {
  Expr score = product * scale_;
  if (softcap_) score = select(*softcap_ > 0.0, *softcap_ * tanh(score / *softcap_), score);
  if (bias.defined()) score = score + bias;
  return slopes_ ? score - (*slopes_)(heads_.h) * abs(i_.at + q_offset_ - j_.at) : score;
}

Expr Scores::visible(const Expr& mask) const {
  const Expr late_enough = left_ ? mask && j_.at >= first_key(i_.at) : mask;
  return causal_ || right_ ? late_enough && j_.at <= last_key(i_.at) : late_enough;
}

Softmax Scores::normalise(Spec& s, const Expr& scores, const Expr& mask) const {
  const auto sinks = s.optional_input("sinks", {heads_.h});
  return softmax(j_.axis, scores, visible(mask), sinks ? (*sinks)(heads_.h) : -kInfinity);
}

Softmax Scores::attend(Spec& s, const Expr& query, const Expr& key, const Expr& bias,
                       const Expr& mask) const {
  return normalise(s, score(sum(heads_.d, query * key), bias), mask);
}

Expr with_dropout(Spec& s, const Expr& weight, const Exprs& position) {
  const std::optional<Expr> share = s.optional_param("dropout", Type::Real);
  if (!share) {
    s.optional_param("seed", Type::Int);
    return weight;
  }
  const Expr seed = s.param("seed", 0);
  s.require(*share >= 0.0 && *share <= 1.0, "'dropout' must be from 0 to 1");
  s.require(abs(seed) < int64_t{1} << 53, "'seed' must be between -2^53 and 2^53");
  const auto drawn = s.optional_input("dropout_seed", {}, {.types = {DType::I64}});
  return weight *
         select(uniform(drawn ? seed + (*drawn)() : seed, position) < *share, 0.0, 1.0 / (1.0 - *share));
}

}  // namespace attnc::specs
