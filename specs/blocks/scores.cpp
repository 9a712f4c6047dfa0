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

Scores::Scores(Spec& s, Heads heads, Axis i, Axis j)
    : heads_(std::move(heads)),
      i_(std::move(i)),
      j_(std::move(j)),
      scale_(s.param("scale", 1.0 / sqrt(max(heads_.d.extent(), 1)))),
      q_offset_(j_.extent() - i_.extent()),
      causal_(s.flag("causal")),
      left_(declare_window(s, "window_left")),
      right_(declare_window(s, "window_right")),
      softcap_(s.optional_param("softcap", Type::Real)) {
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

Softmax Scores::attend(Spec& s, const Expr& query, const Expr& key, const Expr& bias,
                       const Expr& mask) const {
  const Axis& h = heads_.h;
  Expr score = sum(heads_.d, query * key) * scale_;
  if (softcap_) score = select(*softcap_ > 0.0, *softcap_ * tanh(score / *softcap_), score);
  if (bias.defined()) score = score + bias;
  if (const auto slopes = s.optional_input("alibi_slopes", {h})) {
    score = score - (*slopes)(h)*abs(i_ + q_offset_ - j_);
  }

  Expr visible = mask;
  if (left_) visible = visible && j_ >= first_key(i_);
  if (causal_ || right_) visible = visible && j_ <= last_key(i_);

  const auto sinks = s.optional_input("sinks", {h});
  return softmax(j_, score, visible, sinks ? (*sinks)(h) : -kInfinity);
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
  return weight * select(uniform(seed, position) < *share, 0.0, 1.0 / (1.0 - *share));
}

}  // namespace attnc::specs
