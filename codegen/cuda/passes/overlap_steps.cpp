#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/resources.h"
#include "attnc/codegen/cuda/steps.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// A step in three parts, which run in this order.
struct StepParts {
  /// As far as the last dot that makes scores.
  Block scores;
  Block weights;
  /// The dots that add to the sums, with the copies that only they read.
  Block sums;
};

std::optional<StepParts> part(const Block& body, const BlockKernel& kernel) {
  if (body.empty() || !body.back().is<Dot>()) return std::nullopt;
  const Dot& sum = *body.back().as<Dot>();
  if (!sum.initial.defined() || kernel.tile_of(sum.left()).layout != Layout::Fragments) return std::nullopt;
  StepParts parts;
  Block rest;
  // The operand may be copied as it is, or be converted from tiles that are.
  NameSet operand = {sum.right().name()};
  for (const Statement& statement : body | std::views::reverse | std::views::drop(1)) {
    const bool makes_it = kernel.is_flat(statement) && overlap(writes_of(statement), operand);
    if (!makes_it && (overlap(reads_of(statement), operand) || overlap(writes_of(statement), operand)))
      return std::nullopt;
    for (const std::string& name : makes_it ? reads_of(statement) : NameSet{}) {
      const Tile* source = kernel.find(name);
      if (source != nullptr && overlap(reads_of(If{true, rest}), {name})) return std::nullopt;
      if (source != nullptr) operand.insert(name);
    }
    Block& own = makes_it ? parts.sums : rest;
    own.insert(own.begin(), statement);
  }
  const auto after_scores = std::find_if(rest.rbegin(), rest.rend(), [](const Statement& statement) {
                              return statement.is<Dot>();
                            }).base();
  parts.scores = Block(rest.begin(), after_scores);
  parts.weights = Block(after_scores, rest.end());
  const NameSet written_early = writes_of(If{true, parts.scores});
  if (parts.sums.empty() || parts.scores.empty() || written_early.contains(sum.left().name()) ||
      written_early.contains(sum.target.name()))
    return std::nullopt;
  parts.sums.push_back(body.back());
  return parts;
}

void rotate(Loop loop, StepParts parts, BlockKernel& kernel, Block& out) {
  const Expr previous = kernel.declare_variable("previous_" + loop.index.name(), DType::I64);
  const Expr first = symbol(kernel.names.fresh("first_" + loop.index.name()));
  rewrite_all(parts.sums,
              [&](const Expr& e) { return substitute(inline_lets(e, loop.body), {{loop.index, previous}}); });
  out.emplace_back(Let{{first, Steps(loop).first()}});
  If steps{Steps(loop).has(first), {Let{{loop.index, first}}}};
  append(steps.body, parts.scores);
  append(steps.body, parts.weights);
  steps.body.emplace_back(Map{{previous, first}});

  loop.body = parts.scores;
  append(loop.body, parts.sums);
  append(loop.body, parts.weights);
  loop.body.emplace_back(Map{{previous, loop.index}});
  if (loop.backwards) {
    loop.end = first;
    // Only the last step of a range can be short.
    for_each<Let>(loop.body, [&](Let& let) {
      if (loop.axis.defined() && let.target.same(loop.axis.extent())) let.value = loop.step;
    });
  } else {
    loop.begin = first + loop.step;
  }
  steps.body.emplace_back(std::move(loop));
  append(steps.body, parts.sums);
  out.emplace_back(std::move(steps));
}

void overlap_in(Block& block, BlockKernel& kernel) {
  for (Statement& statement : std::exchange(block, {})) {
    if (Block* body = statement.body()) overlap_in(*body, kernel);
    auto* loop = statement.as<Loop>();
    if (std::optional<StepParts> parts = loop != nullptr ? part(loop->body, kernel) : std::nullopt) {
      rotate(std::move(*loop), std::move(*parts), kernel, block);
    } else {
      block.push_back(std::move(statement));
    }
  }
}

}  // namespace

void overlap_steps(BlockKernel& kernel) {
  if (kernel.strategy.has_roles && has_registers_for_all_tiles(kernel)) overlap_in(kernel.body, kernel);
}

}  // namespace attnc::cuda
