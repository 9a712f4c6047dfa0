#pragma once

#include <optional>

#include "attnc/specs/blocks/recurrent_batch.h"

namespace attnc::specs {

/// A causal convolution of each channel of x [batch, channels, time], whose history lasts between calls.
class Convolution {
 public:
  /// Declares the input `weight_name`, the optional `conv_state`, and the dimension `taps`. The taps are
  /// `dilation` steps apart.
  Convolution(Spec& s, Input x, const std::string& weight_name, RecurrentBatch batch, Axis c,
              Expr dilation = 1);
  Convolution(Spec& s, Input x, const std::string& weight_name, const Axis& b, Axis c, const Axis& t);

  /// The result in a channel, at the batch and time axes.
  Expr operator()(const Expr& channel) const;

  /// Defines the output `next_conv_state`.
  void keep_history(Spec& s) const;

 private:
  /// An element of the history followed by x.
  Expr padded(const Expr& channel, const Expr& position) const;

  Expr dilated(const Expr& steps) const { return dilation_.is(1) ? steps : steps * dilation_; }

  Input x_;
  RecurrentBatch batch_;
  Expr dilation_;
  Axis c_, tap_, age_;
  Input weight_;
  std::optional<Input> history_;
};

inline Expr silu(const Expr& x) { return x * sigmoid(x); }

}  // namespace attnc::specs
