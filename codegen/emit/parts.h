#pragma once

#include <functional>

#include "attnc/dsl/expr.h"

/// Keeps the text of an expression in proportion to its distinct nodes, and its brackets within a compiler's
/// limit.
namespace attnc {

/// Whether an expression is far larger or deeper than any that a usual spec gives.
bool is_unwieldy(const Expr& e);

/// The parts of `root` that need a name, each after its own parts: the large ones that are used more than
/// once, and some on each long path. It looks only inside the nodes for which `enter` holds.
Exprs parts_to_name(const Expr& root, const std::function<bool(const Expr&)>& enter);

}  // namespace attnc
