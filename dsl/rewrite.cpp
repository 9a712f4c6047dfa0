#include "attnc/dsl/rewrite.h"

#include <algorithm>

namespace attnc {

Expr rewrite(const Expr& root, const Rule& before, const Rule& after) {
  ExprMap<Expr> done;
  const Rule walk = [&](const Expr& e) {
    if (const auto found = done.find(e); found != done.end()) return found->second;
    Expr result = before ? before(e) : Expr();
    if (!result.defined()) {
      Exprs operands;
      for (const Expr& operand : e.operands()) operands.push_back(walk(operand));
      result = e.with(std::move(operands));
      if (Expr changed = after ? after(result) : Expr(); changed.defined()) result = std::move(changed);
    }
    return done[e] = result;
  };
  return walk(root);
}

Expr substitute(const Expr& root, const ExprMap<Expr>& replacements) {
  if (replacements.empty()) return root;
  return rewrite(root, [&](const Expr& e) -> Expr {
    if (const auto found = replacements.find(e); found != replacements.end()) return found->second;
    if (!is_reduction(e.op())) return {};
    const Expr& axis = e[0];
    ExprMap<Expr> inner = replacements;
    std::erase_if(inner, [&](const auto& entry) { return entry.first.depends_on(axis); });
    // A replacement that uses the bound axis means another one, so the bound one gets an unused name.
    Expr bound = substitute(axis, inner);
    const auto brings_it = [&](const auto& entry) { return entry.second.depends_on(bound); };
    while (e.depends_on(bound) || std::ranges::any_of(inner, brings_it)) {
      bound = Expr::make(Op::Axis, Type::Int, bound.operands(), bound.name() + "2");
    }
    // Where the binding changes nothing, the walk goes on with what it remembers.
    if (inner.size() == replacements.size() && bound.name() == axis.name()) return {};
    inner[axis] = bound;
    Exprs operands;
    for (const Expr& operand : e.operands()) operands.push_back(substitute(operand, inner));
    return e.with(std::move(operands));
  });
}

void visit(const Expr& root, const std::function<bool(const Expr&)>& enter) {
  ExprSet seen;
  const std::function<void(const Expr&)> walk = [&](const Expr& e) {
    if (seen.insert(e).second && enter(e)) std::ranges::for_each(e.operands(), std::cref(walk));
  };
  walk(root);
}

Exprs collect(const Expr& root, const std::function<bool(const Expr&)>& matches) {
  Exprs found;
  visit(root, [&](const Expr& e) {
    if (!matches(e)) return true;
    found.push_back(e);
    return false;
  });
  return found;
}

bool any_node(const Expr& root, const std::function<bool(const Expr&)>& matches) {
  return !collect(root, matches).empty();
}

Exprs reads_in(const Expr& root, std::string_view name) {
  Exprs reads;
  visit(root, [&](const Expr& e) {
    if (e.op() == Op::Read && e.name() == name) reads.push_back(e);
    return true;
  });
  return reads;
}

Exprs flatten(const Expr& root, Op op) {
  // Repeated squaring has exponentially many factors, so a long chain is taken apart only once.
  constexpr double kLongChain = 256;
  Exprs operands;
  ExprSet opened;
  for (Exprs waiting = {root}; !waiting.empty();) {
    const Expr e = std::move(waiting.back());
    waiting.pop_back();
    if (e.op() == op && (e.unshared_size() < kLongChain || opened.insert(e).second)) {
      waiting.insert(waiting.end(), {e[1], e[0]});
    } else {
      operands.push_back(e);
    }
  }
  return operands;
}

bool contains(const Exprs& list, const Expr& e) {
  return std::ranges::any_of(list, [&](const Expr& other) { return other.same(e); });
}

void add_unique(Exprs& list, const Expr& e) {
  if (!contains(list, e)) list.push_back(e);
}

Exprs unite(Exprs a, const Exprs& b) {
  for (const Expr& e : b) add_unique(a, e);
  return a;
}

Exprs intersect(Exprs a, const Exprs& b) {
  std::erase_if(a, [&](const Expr& e) { return !contains(b, e); });
  return a;
}

Exprs subtract(Exprs a, const Exprs& b) {
  std::erase_if(a, [&](const Expr& e) { return contains(b, e); });
  return a;
}

Exprs free_axes(const Exprs& list) {
  Exprs axes;
  for (const Expr& e : list) axes = unite(std::move(axes), e.free_axes());
  return axes;
}

}  // namespace attnc
