#include "attnc/codegen/emit/parts.h"

#include <algorithm>

#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

/// Clang takes 256 levels of brackets, and reals, conditions and integers are each divided on their own.
constexpr size_t kDeepestPart = 48;
constexpr double kLargestRepeat = 16;

}  // namespace

bool is_unwieldy(const Expr& e) { return e.unshared_size() > 4096 || e.depth() > 2 * kDeepestPart; }

Exprs parts_to_name(const Expr& root, const std::function<bool(const Expr&)>& enter) {
  ExprMap<int> uses;
  ExprSet entered;
  visit(root, [&](const Expr& e) {
    if (!enter(e)) return false;
    entered.insert(e);
    for (const Expr& operand : e.operands()) ++uses[operand];
    return true;
  });

  Exprs parts;
  // How deeply each node's own text nests, given the names below it.
  ExprMap<size_t> depths;
  const std::function<size_t(const Expr&)> depth_of = [&](const Expr& e) -> size_t {
    if (!entered.contains(e)) return 0;
    if (depths.contains(e)) return depths.at(e);
    size_t depth = 1;
    for (const Expr& operand : e.operands()) depth = std::max(depth, depth_of(operand) + 1);
    const bool is_named =
        !e.same(root) && (depth > kDeepestPart || (uses[e] > 1 && e.unshared_size() > kLargestRepeat));
    if (is_named) parts.push_back(e);
    return depths[e] = is_named ? 0 : depth;
  };
  depth_of(root);
  return parts;
}

}  // namespace attnc
