#include "attnc/codegen/tile/passes.h"

#include <algorithm>
#include <map>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

using Counts = std::map<std::string, int, std::less<>>;

Counts count_writes(const Block& block) {
  Counts writes;
  walk(block, [&](const Statement& statement) {
    if (const Assign* assign = statement.assign()) ++writes[assign->target.name()];
  });
  return writes;
}

/// Moves the statements of `body` that use nothing in `changing` to `out`, looking inside conditions too.
/// That is safe because no expression can fault.
void extract_invariants(Block& body, NameSet& changing, const NameSet& movable, Block& out) {
  for (Statement& statement : std::exchange(body, {})) {
    const Assign* assign = statement.assign();
    if (assign != nullptr && movable.contains(assign->target.name()) &&
        !overlap(reads_of(statement), changing)) {
      changing.erase(assign->target.name());
      out.push_back(std::move(statement));
      continue;
    }
    if (auto* branch = std::get_if<If>(&statement)) extract_invariants(branch->body, changing, movable, out);
    body.push_back(std::move(statement));
  }
}

void hoist_from_loops(Block& block, const NameSet& movable) {
  for (Statement& statement : std::exchange(block, {})) {
    if (Block* body = statement.body()) hoist_from_loops(*body, movable);
    if (auto* loop = std::get_if<Loop>(&statement)) {
      NameSet changing = writes_of(statement);
      extract_invariants(loop->body, changing, movable, block);
    }
    block.push_back(std::move(statement));
  }
}

bool mentions(const Statement& statement, const std::string& name) {
  return reads_of(statement).contains(name) || writes_of(statement).contains(name);
}

/// Whether statements [first, last] of `block` hold every use of a tile, which is therefore new on each trip.
bool lives_within(const std::string& tile, const Block& block, size_t first, size_t last,
                  const TileKernel& kernel) {
  const auto uses = [&](const Block& where) {
    int count = 0;
    walk(where, [&](const Statement& statement) {
      count += statement.assign() != nullptr && mentions(statement, tile);
    });
    return count;
  };
  const auto at = [&](size_t n) { return block.begin() + static_cast<ptrdiff_t>(n); };
  return uses(Block(at(first), at(last + 1))) == uses(kernel.body);
}

/// Whether a tile is only ever accessed at its own axes.
bool is_only_whole(const Expr& tile, const TileKernel& kernel) {
  bool is_whole = true;
  walk(kernel.body, [&](const Statement& statement) {
    for (const Expr& e : statement.expressions())
      is_whole = is_whole && subtract(reads_in(e, tile.name()), {tile}).empty();
  });
  return is_whole;
}

/// A tile that the map at `block[n]` may overwrite.
Expr dying_operand(const Block& block, size_t n, const TileKernel& kernel) {
  const Map* map = block[n].as<Map>();
  if (map == nullptr || !kernel.is_tile(map->target)) return {};
  for (const Expr& read : collect(map->value, [&](const Expr& e) { return kernel.is_tile(e); })) {
    if (read.name() != map->target.name() &&
        std::ranges::equal(read.operands(), map->target.operands(), &Expr::same) &&
        lives_within(read.name(), block, 0, n, kernel) &&
        lives_within(map->target.name(), block, n, block.size() - 1, kernel) && is_only_whole(read, kernel) &&
        is_only_whole(map->target, kernel)) {
      return read;
    }
  }
  return {};
}

void reuse_in(Block& block, TileKernel& kernel) {
  for (size_t n = 0; n < block.size(); ++n) {
    if (Block* body = block[n].body()) reuse_in(*body, kernel);
    const Expr source = dying_operand(block, n, kernel);
    if (!source.defined()) continue;
    const ExprMap<Expr> renamed = {{block[n].assign()->target, source}};
    rewrite_all(block, [&](const Expr& e) { return substitute(e, renamed); });
  }
  std::erase_if(block, [](const Statement& statement) {
    const Map* map = statement.as<Map>();
    return map != nullptr && map->target.same(map->value);
  });
}

bool erase_unread(Block& block, const NameSet& read) {
  bool erased = false;
  for (Statement& statement : block) {
    if (Block* body = statement.body()) erased |= erase_unread(*body, read);
  }
  const auto is_unread = [&](const Statement& statement) { return !overlap(writes_of(statement), read); };
  return std::erase_if(block, is_unread) > 0 || erased;
}

}  // namespace

void invert_divisors(TileKernel& kernel) {
  const auto spare = [](const Expr& e) { return e.op() == Op::ToInt ? e : Expr(); };
  const auto invert = [](const Expr& e) {
    const bool is_shared =
        e.op() == Op::Div && e.type() == Type::Real && e[1].free_axes().size() < e[0].free_axes().size();
    return is_shared ? e[0] * simplify(1.0 / e[1]) : Expr();
  };
  rewrite_all(kernel.body, [&](const Expr& e) { return rewrite(e, spare, invert); });
}

void hoist_invariants(TileKernel& kernel, const Program& program) {
  NameSet movable;
  for (const auto& [name, count] : count_writes(kernel.body)) {
    if (count == 1 && program.find(name) == nullptr) movable.insert(name);
  }
  hoist_from_loops(kernel.body, movable);
}

void filter_steps(TileKernel& kernel) {
  for_each<Loop>(kernel.body, [](Loop& loop) {
    if (loop.body.empty() || !loop.body.back().is<If>()) return;
    Block test(loop.body.begin(), loop.body.end() - 1);
    const auto sets_scalar = [](const Statement& statement) {
      return statement.is<Assign>() && statement.assign()->target.op() == Op::Symbol;
    };
    if (!std::ranges::all_of(test, sets_scalar)) return;
    If work = std::get<If>(loop.body.back());
    NameSet changing = writes_of(loop);
    changing.erase(loop.index.name());
    Exprs left;
    for (const Expr& term : flatten(work.condition, Op::And)) {
      const Expr alone = inline_lets(term, test);
      if (overlap(names_in(alone), changing)) {
        left.push_back(term);
      } else if (!names_in(alone).contains(loop.index.name())) {
        loop.end = simplify(select(alone, loop.end, loop.begin));
      } else {
        loop.where = simplify(loop.where && alone);
      }
    }
    work.condition = simplify(all_of(left));
    append(test, left.empty() ? work.body : Block{work});
    loop.body = std::move(test);
  });
}

void reuse_tiles(TileKernel& kernel) { reuse_in(kernel.body, kernel); }

void remove_unused(TileKernel& kernel, const Program& program) {
  NameSet read;
  do {
    read.clear();
    for (const Buffer& buffer : program.buffers) read.insert(buffer.name);
    for (const Statement& statement : kernel.body) read.merge(reads_of(statement));
  } while (erase_unread(kernel.body, read));
  std::erase_if(kernel.tiles, [&](const Tile& tile) { return !read.contains(tile.name()); });
}

}  // namespace attnc
