#include "attnc/specs/blocks/convolution.h"

#include <utility>

namespace attnc::specs {

Convolution::Convolution(Spec& s, Input x, const std::string& weight_name, Axis b, Axis c, Axis t)
    : x_(std::move(x)),
      b_(std::move(b)),
      c_(std::move(c)),
      t_(std::move(t)),
      tap_("tap", s.comptime("taps", 4)),
      weight_(s.input(weight_name, {c_, 1, tap_}, {.examples = Domain::range(-0.5, 0.5)})),
      history_(s.optional_input("conv_state", {b_, c_, tap_.extent() - 1},
                                {.examples = Domain::range(-0.5, 0.5)})) {
  s.require(tap_.extent() >= 1, "'" + weight_name + "' must have at least one tap");
}

Expr Convolution::padded(const Expr& channel, const Expr& position) const {
  // Each read is zero where the other is in range.
  const Expr fresh = x_(b_, channel, position - (tap_.extent() - 1));
  return history_ ? (*history_)(b_, channel, position) + fresh : fresh;
}

Expr Convolution::operator()(const Expr& channel) const {
  return sum(tap_, weight_(channel, 0, tap_) * padded(channel, t_ + tap_));
}

void Convolution::keep_history(Spec& s) const {
  const Axis age("age", tap_.extent() - 1);
  s.output("next_conv_state", x_.dtype(), {b_, c_, age}).overwrites("conv_state")(b_, c_, age) =
      padded(c_, t_.extent() + age);
}

}  // namespace attnc::specs
