#pragma once

#include <optional>

#include "attnc/dsl/spec.h"

namespace attnc::specs {

/// A causal convolution of each channel of x [batch, channels, time], whose history lasts between calls.
class Convolution {
 public:
  /// Declares the input `weight_name`, the optional `conv_state`, and the dimension `taps`.
  Convolution(Spec& s, Input x, const std::string& weight_name, Axis b, Axis c, Axis t);

  /// The result in a channel, at the batch and time axes.
  Expr operator()(const Expr& channel) const;

  /// Defines the output `next_conv_state`.
  void keep_history(Spec& s) const;

 private:
  /// An element of the history followed by x.
  Expr padded(const Expr& channel, const Expr& position) const;

  Input x_;
  Axis b_, c_, t_, tap_;
  Input weight_;
  std::optional<Input> history_;
};

inline Expr silu(const Expr& x) { return x * sigmoid(x); }

}  // namespace attnc::specs
