#pragma once

#include "attnc/codegen/analysis/names.h"

namespace attnc {

/// An input breaks its domain if both conditions hold at any position of `axes`.
struct DomainCheck {
  Exprs axes;
  Expr is_outside;
  /// It may read other inputs.
  Expr is_used;
};

/// The axes get names that are free in `names`.
DomainCheck domain_check(const InputDecl& input, const Algorithm& algorithm, Names names);

}  // namespace attnc
