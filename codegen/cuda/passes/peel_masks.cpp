#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/steps.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// A step without the branches that can be tested before it starts, and the condition that it takes none.
struct PlainStep {
  Block body;
  Expr applies = true;
};

PlainStep without_masks(const Loop& loop, const BlockKernel& kernel) {
  NameSet changing = writes_of(loop);
  changing.erase(loop.index.name());
  const auto is_dot = [](const Statement& statement) { return statement.is<Dot>(); };
  const auto is_tile = [&](const Expr& e) { return kernel.is_tile(e); };
  PlainStep plain;
  for (const Statement& statement : loop.body) {
    const Expr test = statement.is<If>() ? inline_lets(statement.as<If>()->condition, loop.body) : Expr();
    if (!test.defined() || overlap(names_in(test), changing) || any_node(test, is_tile) ||
        any_statement(statement, is_dot)) {
      plain.body.push_back(statement);
    } else if (!contains(flatten(plain.applies, Op::And), simplify(!test))) {
      plain.applies = simplify(plain.applies && !test);
    }
  }
  return plain;
}

void peel(const Loop& loop, const PlainStep& plain, BlockKernel& kernel, Block& out) {
  const Steps steps(loop);
  const Expr next = kernel.declare_variable("next_" + loop.index.name(), DType::I64);
  const auto take = [&](const Block& body) {
    Block step = {Let{{loop.index, next}}};
    append(step, body);
    step.emplace_back(Map{{next, steps.after(loop.index)}});
    return step;
  };
  const While plain_steps{steps.has(next) && substitute(plain.applies, {{loop.index, next}}),
                          take(plain.body)};
  out.emplace_back(Map{{next, steps.first()}});
  out.emplace_back(While{steps.has(next), {plain_steps, If{steps.has(next), take(loop.body)}}});
}

void peel_in(Block& block, BlockKernel& kernel) {
  for (Statement& statement : std::exchange(block, {})) {
    const auto* loop = statement.as<Loop>();
    const PlainStep plain =
        loop != nullptr && loop->axis.defined() ? without_masks(*loop, kernel) : PlainStep{};
    if (!plain.applies.is_const()) {
      peel(*loop, plain, kernel, block);
      continue;
    }
    if (Block* body = statement.body()) peel_in(*body, kernel);
    block.push_back(std::move(statement));
  }
}

}  // namespace

void peel_masks(BlockKernel& kernel) {
  if (kernel.strategy.has_roles) peel_in(*kernel.body.back().body(), kernel);
}

}  // namespace attnc::cuda
