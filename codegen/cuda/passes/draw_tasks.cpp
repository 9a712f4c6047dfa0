#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

void draw_tasks(BlockKernel& kernel) {
  if (!kernel.strategy.has_roles) return;
  // The divisions that turn a task's number into its indices are done once, by the thread that draws it.
  const auto divides = [](const Statement& statement) {
    return statement.is<Let>() && any_node(statement.assign()->value, [](const Expr& e) {
             return is_intrinsic(e, Intrinsic::Quotient);
           });
  };
  const auto decoded = std::find_if(kernel.body.rbegin(), kernel.body.rend(), divides).base();
  Block decoding(kernel.body.begin(), decoded);
  Block work(decoded, kernel.body.end());
  const Expr number = natural(kernel.names.fresh("task_number"));
  decoding.insert(decoding.begin(),
                  Let{{number, intrinsic(Intrinsic::DrawTask, {symbol(kernel.counter)}, Type::Int)}});
  const auto by_number = [&](const Expr& e) { return substitute(e, {{kernel.block, number}}); };
  rewrite_all(decoding, by_number);
  rewrite_all(work, by_number);

  const NameSet needed = reads_of(If{number < 0, work});
  ExprMap<Expr> drawn;
  Exprs passed;
  for (const Statement& let : decoding) {
    const Expr& name = let.assign()->target;
    drawn[name] = natural(kernel.names.fresh("drawn_" + name.name()));
    if (needed.contains(name.name())) passed.push_back(name);
  }
  rewrite_all(decoding, [&](const Expr& e) { return substitute(e, drawn); });

  const int64_t words = round_up(std::ssize(passed), kChunkBytes / 4);
  const Expr ticket = kernel.declare_shared("ticket", {tile_axis(kernel.names.fresh("word"), words, words)},
                                            DType::I32, Type::Int);
  Block round = decoding;
  for (size_t n = 0; n < passed.size(); ++n) round.emplace_back(Map{{ticket.with({n}), drawn.at(passed[n])}});
  for (size_t n = 0; n < passed.size(); ++n)
    round.emplace_back(Let{{passed[n], intrinsic(Intrinsic::OfFirstLane, {ticket.with({n})}, Type::Int)}});
  const Expr latest = kernel.declare_variable("latest_task", DType::I32);
  round.emplace_back(Map{{latest, number}});
  round.emplace_back(If{number < kernel.blocks, std::move(work)});
  kernel.body = {Map{{latest, -1}}, While{latest < kernel.blocks, std::move(round)}};
  kernel.blocks = simplify(min(kernel.blocks, kernel.strategy.resident_blocks));
}

}  // namespace attnc::cuda
