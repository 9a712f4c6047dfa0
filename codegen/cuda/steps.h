#pragma once

#include "attnc/codegen/tile/statements.h"

namespace attnc::cuda {

/// The steps that a loop takes, in their order. Under a filter, the lanes of a warp test 32 steps at once.
class Steps {
 public:
  explicit Steps(const Loop& loop) : loop_(loop) {}

  Expr first() const;
  Expr after(const Expr& position) const;
  /// The position `count` steps on, whatever the filter says.
  Expr ahead(const Expr& position, const Expr& count) const;
  /// Whether a position that those have given is a step, and not past the last one.
  Expr has(const Expr& position) const;

 private:
  int64_t stride() const { return loop_.backwards ? -loop_.step : loop_.step; }
  Expr from(const Expr& position) const;

  const Loop& loop_;
};

}  // namespace attnc::cuda
