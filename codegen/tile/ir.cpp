#include "attnc/codegen/tile/ir.h"

#include <algorithm>

#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

void add_names(NameSet& names, const Expr& root) {
  visit(root, [&](const Expr& e) {
    if (e.op() == Op::Symbol || e.op() == Op::Read || e.op() == Op::Load) names.insert(e.name());
    return true;
  });
}

}  // namespace

Expr tile_axis(std::string name, const Expr& count, int64_t capacity) {
  return Expr::make(Op::Axis, Type::Int, {count}, std::move(name), static_cast<double>(capacity));
}

Exprs Assign::axes() const { return unite(target.free_axes(), over); }

Block* Statement::body() {
  if (auto* loop = std::get_if<Loop>(this)) return &loop->body;
  auto* branch = std::get_if<If>(this);
  return branch != nullptr ? &branch->body : nullptr;
}

const Block* Statement::body() const { return const_cast<Statement*>(this)->body(); }

std::vector<Expr*> Statement::expressions() {
  if (auto* loop = std::get_if<Loop>(this)) return {&loop->begin, &loop->end};
  if (auto* branch = std::get_if<If>(this)) return {&branch->condition};
  if (assign() == nullptr) return {};
  Assign& own = *assign();
  std::vector<Expr*> held = {&own.target, &own.value, &own.initial};
  std::erase_if(held, [](const Expr* e) { return !e->defined(); });
  for (Prefetch& prefetch : own.prefetches) held.push_back(&prefetch.first);
  for (Expr& axis : own.over) held.push_back(&axis);
  return held;
}

Exprs Statement::expressions() const {
  Exprs held;
  for (const Expr* e : const_cast<Statement*>(this)->expressions()) held.push_back(*e);
  return held;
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

Expr TileKernel::declare(const std::string& hint, const Exprs& axes, Type type) {
  return tiles.emplace_back(Expr::make(Op::Read, type, axes, names.fresh(hint)));
}

Expr TileKernel::declare_constant(const std::string& hint, const Exprs& axes, Type type) {
  return axes.empty() ? symbol(names.fresh(hint), type) : declare(hint, axes, type);
}

bool TileKernel::is_tile(const Expr& e) const {
  return e.op() == Op::Read && std::ranges::find(tiles, e.name(), &Expr::name) != tiles.end();
}

const Buffer* Program::find(std::string_view name) const {
  const auto found = std::ranges::find(buffers, name, &Buffer::name);
  return found == buffers.end() ? nullptr : &*found;
}

}  // namespace attnc
