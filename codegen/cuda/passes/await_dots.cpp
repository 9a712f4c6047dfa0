#include <algorithm>
#include <map>
#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"

namespace attnc::cuda {
namespace {

bool must_wait(const Statement& statement, const Statement& dot) {
  const auto is_dot = [](const Statement& nested) { return nested.is<Dot>(); };
  const bool holds_dots =
      statement.is<Loop>() || (statement.body() != nullptr && any_statement(statement, is_dot));
  return holds_dots || overlap(reads_of(statement), writes_of(dot)) ||
         overlap(writes_of(statement), writes_of(dot)) || overlap(writes_of(statement), reads_of(dot));
}

void await_in(Block& block) {
  Block running;
  // Dots finish in the order of their starts.
  const auto await_first = [&](ptrdiff_t count) {
    for (; count > 0; --count) {
      block.emplace_back(Sync{Sync::Kind::AwaitDot, std::ssize(running) - 1, running[0].assign()->target});
      running.erase(running.begin());
    }
  };
  for (Statement& statement : std::exchange(block, {})) {
    if (Block* body = statement.body()) await_in(*body);
    const auto needed = std::find_if(running.rbegin(), running.rend(),
                                     [&](const Statement& dot) { return must_wait(statement, dot); });
    await_first(running.rend() - needed);
    if (statement.is<Dot>()) running.push_back(statement);
    block.push_back(std::move(statement));
  }
  await_first(std::ssize(running));
}

void pin_in(Block& block, const BlockKernel& kernel) {
  std::map<std::string, const Ring*> operands;
  bool has_computed = false;
  for (Statement& statement : std::exchange(block, {})) {
    if (Block* body = statement.body()) pin_in(*body, kernel);
    const auto* sync = statement.as<Sync>();
    if (const auto* dot = statement.as<Dot>()) {
      operands[dot->target.name()] = kernel.ring_of(dot->right().name());
      has_computed = false;
    } else if (sync != nullptr && sync->kind == Sync::Kind::AwaitDot) {
      const Ring* ring = operands[sync->subject.name()];
      if (std::exchange(has_computed, false) && ring != nullptr)
        block.emplace_back(Handover{Handover::Kind::Wait, ring->name});
    } else {
      has_computed = has_computed || statement.axes().size() > 1;
    }
    block.push_back(std::move(statement));
  }
}

}  // namespace

void pin_waits(BlockKernel& kernel) {
  if (kernel.strategy.has_roles) pin_in(kernel.body, kernel);
}

void await_dots(BlockKernel& kernel) {
  if (kernel.has_warpgroup_dots) await_in(kernel.body);
}

}  // namespace attnc::cuda
