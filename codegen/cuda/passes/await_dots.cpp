#include <algorithm>
#include <map>
#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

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

/// The wait is needless, so any condition will do. One that reads the sums keeps ptxas from sinking their
/// arithmetic past it.
Statement pin_for(const Ring& ring, const Expr& sums) {
  Handover wait{Handover::Kind::Wait, ring.name};
  if (!sums.defined()) return wait;
  return If{intrinsic(Intrinsic::AnyDiffers, {symbol(sums.name())}, Type::Bool), {wait}};
}

void pin_in(Block& block, const BlockKernel& kernel) {
  std::map<std::string, const Ring*> operands;
  bool has_computed = false;
  bool has_waited = false;
  // The row sums, if they are the last of that arithmetic and it has waited for a ring itself.
  Expr sums;
  for (Statement& statement : std::exchange(block, {})) {
    if (Block* body = statement.body()) pin_in(*body, kernel);
    const auto* sync = statement.as<Sync>();
    if (const auto* dot = statement.as<Dot>()) {
      operands[dot->target.name()] = kernel.ring_of(dot->right().name());
      has_computed = has_waited = false;
      sums = {};
    } else if (sync != nullptr && sync->kind == Sync::Kind::AwaitDot) {
      const Ring* ring = operands[sync->subject.name()];
      if (std::exchange(has_computed, false) && ring != nullptr) block.push_back(pin_for(*ring, sums));
    } else if (const auto* move = statement.as<Handover>()) {
      has_waited = has_waited || move->kind == Handover::Kind::Wait;
    } else if (statement.axes().size() > 1) {
      has_computed = true;
      const Expr& target = statement.assign()->target;
      sums = has_waited && kernel.in_registers(target) && target.operands().size() == 1 ? target : Expr();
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
