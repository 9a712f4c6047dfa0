#include "attnc/specs/blocks/convolution.h"

#include <utility>

namespace attnc::specs {

Convolution::Convolution(Spec& s, Input x, const std::string& weight_name, RecurrentBatch batch, Axis c,
                         Expr dilation)
    : x_(std::move(x)),
      batch_(std::move(batch)),
      dilation_(std::move(dilation)),
      c_(std::move(c)),
      tap_("tap", s.comptime("taps", 4)),
      age_("age", dilated(tap_.extent() - 1)),
      weight_(s.input(weight_name, {c_, 1, tap_}, {.examples = Domain::range(-0.5, 0.5)})),
      history_(batch_.state(s, "conv_state", {c_, age_}, {.examples = Domain::range(-0.5, 0.5)})) {
  s.require(tap_.extent() >= 1, "'" + weight_name + "' must have at least one tap");
}

Convolution::Convolution(Spec& s, Input x, const std::string& weight_name, const Axis& b, Axis c,
                         const Axis& t)
    : Convolution(s, std::move(x), weight_name, RecurrentBatch(b, t), std::move(c)) {}

Expr Convolution::padded(const Expr& channel, const Expr& position) const {
  // Each read is zero where the other is in range. Before a packed sequence lies another, which must not
  // show.
  const Expr step = position - age_.extent();
  const Expr fresh = batch_.is_packed ? select(step >= 0, x_(0, channel, batch_.start() + step), 0.0)
                                      : x_(batch_.b, channel, step);
  return history_ ? (*history_)(batch_.place(), channel, position) + fresh : fresh;
}

Expr Convolution::operator()(const Expr& channel) const {
  return sum(tap_, weight_(channel, 0, tap_) * padded(channel, batch_.t + dilated(tap_)));
}

void Convolution::keep_history(Spec& s) const {
  batch_.keep(s, "conv_state", history_, x_.dtype(), {c_, age_}, padded(c_, batch_.t.extent() + age_));
}

}  // namespace attnc::specs
