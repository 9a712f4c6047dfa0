#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "attnc/dsl/expr.h"

#pragma GCC visibility push(default)

/// Walking and rebuilding expressions. Each walk meets a shared subtree once.
namespace attnc {

struct ExprHash {
  size_t operator()(const Expr& e) const { return e.hash(); }
};
struct SameExpr {
  bool operator()(const Expr& a, const Expr& b) const { return a.same(b); }
};
template <typename T>
using ExprMap = std::unordered_map<Expr, T, ExprHash, SameExpr>;
using ExprSet = std::unordered_set<Expr, ExprHash, SameExpr>;

/// Gives a node's replacement, or an undefined Expr to pass.
using Rule = std::function<Expr(const Expr&)>;

/// Rebuilds a tree. `before` may replace a whole subtree, which is then left alone. Otherwise the operands
/// are rewritten, and `after` may replace the rebuilt node. Either rule may be empty.
Expr rewrite(const Expr& root, const Rule& before, const Rule& after = {});

/// Replaces whole subtrees, except where a reduction binds an axis that they use.
Expr substitute(const Expr& root, const ExprMap<Expr>& replacements);

/// Calls `enter` on each node, parents first, and descends where it returns true.
void visit(const Expr& root, const std::function<bool(const Expr&)>& enter);

/// The outermost nodes that satisfy `matches`, in order of appearance.
Exprs collect(const Expr& root, const std::function<bool(const Expr&)>& matches);

/// Whether any node satisfies `matches`.
bool any_node(const Expr& root, const std::function<bool(const Expr&)>& matches);

/// Every distinct read of the tensor or tile `name`.
Exprs reads_in(const Expr& root, std::string_view name);

/// The operands of a chain of `op`: the conjuncts of a mask, or the factors of a product.
Exprs flatten(const Expr& root, Op op);

// Lists of expressions, as ordered sets.
bool contains(const Exprs& list, const Expr& e);
void add_unique(Exprs& list, const Expr& e);
Exprs unite(Exprs a, const Exprs& b);
Exprs intersect(Exprs a, const Exprs& b);
Exprs subtract(Exprs a, const Exprs& b);
/// The free axes of all of `list`.
Exprs free_axes(const Exprs& list);

}  // namespace attnc

#pragma GCC visibility pop
