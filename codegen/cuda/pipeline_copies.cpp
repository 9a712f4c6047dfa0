#include <algorithm>
#include <utility>

#include "attnc/codegen/cuda/multiples.h"
#include "attnc/codegen/cuda/passes.h"
#include "attnc/codegen/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// A loop's copies, with the scalars that they need. They can run for any step.
struct Fetch {
  Block statements;
  NameSet tiles;
  /// The loop's index is a multiple of this. Saying so lets the rows of one page share their look-up.
  int64_t unit = 1;
};

/// Takes the copies that depend on nothing but the loop's index out of its body.
Fetch extract_fetch(Loop& loop, const BlockKernel& kernel, const Program& program) {
  NameSet unknown = writes_of(loop);
  unknown.erase(loop.index.name());
  Fetch fetch;
  for (Statement& statement : std::exchange(loop.body, {})) {
    const Assign* assign = statement.assign();
    const bool is_known =
        assign != nullptr && assign->kind == Assign::Kind::Map && !overlap(reads_of(statement), unknown);
    if (is_known && kernel.is_async(*assign, program)) {
      fetch.tiles.insert(assign->target.name());
      fetch.statements.push_back(std::move(statement));
      continue;
    }
    if (is_known && assign->target.op() == Op::Symbol) {
      unknown.erase(assign->target.name());
      fetch.statements.push_back(statement);
    }
    loop.body.push_back(std::move(statement));
  }
  return fetch;
}

/// Makes the accesses to `tiles` go to one of their copies.
void pick_copy(Block& block, const NameSet& tiles, const Expr& copy) {
  const auto pick = [&](const Expr& e) -> Expr {
    if (e.op() != Op::Read || !tiles.contains(e.name())) return {};
    Exprs indices = e.operands();
    indices.insert(indices.begin(), copy);
    return e.with(indices);
  };
  walk(block, [&](Statement& statement) {
    for (Expr* e : statement.expressions()) *e = rewrite(*e, pick);
  });
}

/// Starts the copies for the step at `position`, if there is one, as one group.
Block start(Fetch fetch, const Loop& loop, const Expr& ahead, const Expr& position, const Expr& copy) {
  Block& body = fetch.statements;
  walk(body, [&](Statement& statement) {
    for (Expr* e : statement.expressions()) *e = simplify(substitute(*e, {{loop.index, ahead * fetch.unit}}));
  });
  pick_copy(body, fetch.tiles, copy);
  body.insert(body.begin(), Assign{ahead, simplify(position / fetch.unit)});
  return {If{simplify(position) < loop.end, std::move(body)}, Sync{Sync::Kind::Commit}};
}

/// With three stages, step n waits until only step n + 1 is on its way. Its barrier also shows that every
/// warp has finished step n - 1, whose buffer step n + 2 may then be sent to.
void pipeline(Loop loop, bool runs_again, const Multiples& multiples, BlockKernel& kernel,
              const Program& program, Block& out) {
  const int64_t stages = kernel.stages;
  Fetch fetch = extract_fetch(loop, kernel, program);
  if (multiples.holds(loop.begin, loop.step)) fetch.unit = loop.step;
  if (fetch.tiles.empty()) {
    out.emplace_back(std::move(loop));
    return;
  }
  for (const std::string& tile : fetch.tiles) kernel.shared.at(tile).copies = stages;
  const Expr stage = kernel.declare("stage", {}, Type::Int);
  const Expr ahead = natural(kernel.names.fresh(fetch.unit > 1 ? "next_step" : "next_" + loop.index.name()));
  const Expr early = stages > 2 ? natural(kernel.names.fresh("early")) : 0;
  Block first = start(fetch, loop, ahead, loop.begin + early * loop.step, early);
  if (stages > 2) first = {Loop{early, 0, stages - 1, 1, first}};
  out.insert(out.end(), first.begin(), first.end());
  out.emplace_back(Assign{stage, 0});

  Block& body = loop.body;
  pick_copy(body, fetch.tiles, stage);
  const Block next = start(fetch, loop, ahead, loop.index + (stages - 1) * loop.step,
                           select(stage == 0, stages - 1, stage - 1));
  // A dot that runs in the background hides the cost of asking.
  const auto await = std::ranges::find_if(
      body, [](const Statement& statement) { return std::holds_alternative<Sync>(statement); });
  body.insert(await != body.end() ? await : body.begin(), next.begin(), next.end());
  body.insert(body.begin(), {Sync{Sync::Kind::AwaitCopies, stages - 2}, Sync{Sync::Kind::Barrier}});
  body.emplace_back(Assign{stage, select(stage == stages - 1, 0, stage + 1)});
  out.emplace_back(std::move(loop));
  if (runs_again) out.emplace_back(Sync{Sync::Kind::Barrier});
}

void pipeline_in(Block& block, bool runs_again, const Multiples& multiples, BlockKernel& kernel,
                 const Program& program) {
  for (Statement& statement : std::exchange(block, {})) {
    auto* loop = std::get_if<Loop>(&statement);
    if (Block* body = statement.body())
      pipeline_in(*body, runs_again || loop != nullptr, multiples, kernel, program);
    if (loop != nullptr && loop->axis.defined()) {
      pipeline(std::move(*loop), runs_again, multiples, kernel, program, block);
    } else {
      block.push_back(std::move(statement));
    }
  }
}

/// Moves each copy that is left up to the last statement that it needs, so that they all travel together.
void gather_copies(Block& block, const BlockKernel& kernel, const Program& program) {
  for (auto at = block.begin(); at != block.end(); ++at) {
    if (Block* body = at->body()) gather_copies(*body, kernel, program);
    if (at->assign() == nullptr || !kernel.is_async(*at->assign(), program)) continue;
    const NameSet needed = reads_of(*at);
    auto place = at;
    while (place != block.begin() && !overlap(writes_of(place[-1]), needed) &&
           !(place[-1].assign() != nullptr && kernel.is_async(*place[-1].assign(), program)))
      --place;
    std::rotate(place, at, at + 1);
  }
}

}  // namespace

void pipeline_copies(BlockKernel& kernel, const Program& program) {
  gather_copies(kernel.body, kernel, program);
  if (kernel.stages > 1) pipeline_in(kernel.body, false, Multiples(kernel.body), kernel, program);
}

}  // namespace attnc::cuda
