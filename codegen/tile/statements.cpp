#include "attnc/codegen/tile/statements.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

void add_names(NameSet& names, const Expr& root) {
  visit(root, [&](const Expr& e) {
    if (e.op() == Op::Symbol || e.op() == Op::Read || e.op() == Op::Load) names.insert(e.name());
    const Expr bound = bound_by(e);
    if (!bound.defined()) return true;
    NameSet inside;
    for (const Expr& operand : e.operands()) add_names(inside, operand);
    inside.erase(bound.name());
    names.merge(inside);
    return false;
  });
}

}  // namespace

Expr tile_axis(std::string name, const Expr& count, int64_t capacity) {
  return Expr::make(Op::Axis, Type::Int, {count}, std::move(name), static_cast<double>(capacity));
}

Expr Loop::last() const { return simplify(begin + (end - begin - 1) / step * step); }

Assign* Statement::assign() { return as<Assign>(); }
const Assign* Statement::assign() const { return as<Assign>(); }

Block* Statement::body() {
  if (auto* loop = std::get_if<Loop>(this)) return &loop->body;
  if (auto* branch = std::get_if<If>(this)) return &branch->body;
  if (auto* loop = std::get_if<While>(this)) return &loop->body;
  auto* role = std::get_if<Role>(this);
  return role != nullptr ? &role->body : nullptr;
}

const Block* Statement::body() const { return const_cast<Statement*>(this)->body(); }

Exprs Statement::axes() const {
  if (const auto* reduction = as<Reduce>()) return unite(reduction->target.free_axes(), reduction->over);
  return assign() != nullptr ? assign()->target.free_axes() : Exprs{};
}

std::vector<Expr*> Statement::expressions() {
  if (auto* loop = std::get_if<Loop>(this)) return {&loop->begin, &loop->end, &loop->where};
  if (auto* loop = std::get_if<While>(this)) return {&loop->condition};
  if (auto* branch = std::get_if<If>(this)) return {&branch->condition};
  if (auto* turn = std::get_if<Turn>(this)) {
    return turn->step.defined() ? std::vector{&turn->first, &turn->rank, &turn->step}
                                : std::vector{&turn->first, &turn->rank};
  }
  Assign* own = assign();
  if (own == nullptr) return {};
  std::vector<Expr*> held = {&own->target, &own->value};
  for (Prefetch& prefetch : own->prefetches) held.push_back(&prefetch.first);
  if (auto* reduction = as<Reduce>()) {
    if (reduction->initial.defined()) held.push_back(&reduction->initial);
    for (Expr& axis : reduction->over) held.push_back(&axis);
  } else if (auto* copy = std::get_if<Copy>(this)) {
    held.push_back(&copy->adds);
    for (Expr& coordinate : copy->corner) held.push_back(&coordinate);
  }
  return held;
}

Exprs Statement::expressions() const {
  Exprs held;
  for (const Expr* e : const_cast<Statement*>(this)->expressions()) held.push_back(*e);
  return held;
}

Statement assignment(const Expr& target, const Expr& value) {
  return target.op() == Op::Symbol ? Statement(Let{{target, value}}) : Statement(Map{{target, value}});
}

void walk(Block& block, const std::function<void(Statement&)>& each) {
  for (Statement& statement : block) {
    each(statement);
    if (Block* body = statement.body()) walk(*body, each);
  }
}

void walk(const Block& block, const std::function<void(const Statement&)>& each) {
  walk(const_cast<Block&>(block), std::function<void(Statement&)>(each));
}

bool any_statement(const Statement& root, const std::function<bool(const Statement&)>& matches) {
  const auto holds_one = [&](const Statement& nested) { return any_statement(nested, matches); };
  return matches(root) || (root.body() != nullptr && std::ranges::any_of(*root.body(), holds_one));
}

void rewrite_all(Block& block, const std::function<Expr(const Expr&)>& change) {
  walk(block, [&](Statement& statement) {
    for (Expr* e : statement.expressions()) *e = change(*e);
  });
}

void expand_leaves(Block& block, const std::function<void(Statement, Block&)>& expand) {
  for (Statement& statement : std::exchange(block, {})) {
    if (Block* body = statement.body()) {
      expand_leaves(*body, expand);
      block.push_back(std::move(statement));
    } else {
      expand(std::move(statement), block);
    }
  }
}

void append(Block& block, const Block& more) { block.insert(block.end(), more.begin(), more.end()); }

Expr inline_lets(const Expr& root, const Block& block) {
  Expr inlined = root;
  for (const Statement& statement : block | std::views::reverse) {
    if (const auto* let = statement.as<Let>()) inlined = substitute(inlined, {{let->target, let->value}});
  }
  return inlined;
}

NameSet names_in(const Expr& root) {
  NameSet names;
  add_names(names, root);
  return names;
}

NameSet reads_of(const Statement& statement) {
  Exprs read = statement.expressions();
  if (const Assign* assign = statement.assign()) {
    read.erase(read.begin());
    read = unite(read, assign->target.operands());
  }
  NameSet names;
  for (const Expr& e : read) add_names(names, e);
  if (const Block* body = statement.body()) {
    for (const Statement& nested : *body) names.merge(reads_of(nested));
  }
  return names;
}

NameSet writes_of(const Statement& statement) {
  if (const Assign* assign = statement.assign()) return {assign->target.name()};
  if (const auto* turn = std::get_if<Turn>(&statement)) return {turn->words.name()};
  NameSet names;
  if (const auto* loop = std::get_if<Loop>(&statement)) names.insert(loop->index.name());
  if (const Block* body = statement.body()) {
    for (const Statement& nested : *body) names.merge(writes_of(nested));
  }
  return names;
}

bool overlap(const NameSet& a, const NameSet& b) {
  return std::ranges::any_of(a, [&](const std::string& name) { return b.contains(name); });
}

}  // namespace attnc
