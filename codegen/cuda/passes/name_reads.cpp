#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"

namespace attnc::cuda {
namespace {

/// `named` has the reads that enclosing blocks have named. `changing` has what the loop around the block
/// writes, if its steps are no tiles.
void name_in(Block& block, ExprMap<Expr> named, const NameSet& changing, BlockKernel& kernel,
             const Program& program) {
  for (Statement& statement : std::exchange(block, {})) {
    const Assign* assign = statement.assign();
    const bool has_columns = !subtract(statement.axes(), {kernel.row}).empty();
    const auto name = [&](const Expr& e) -> Expr {
      if (e.op() == Op::Axis || bound_by(e).defined()) return e;
      if (e.op() != Op::Read || program.find(e.name()) == nullptr) return {};
      if (assign != nullptr && e.same(assign->target)) return {};
      const Exprs axes = e.free_axes();
      const bool is_by_row = has_columns && e.type() == Type::Real && subtract(axes, {kernel.row}).empty();
      // A filter's reads belong to the step that it tests.
      const bool is_of_step =
          statement.is<Loop>() && names_in(e).contains(statement.as<Loop>()->index.name());
      // A sum of whole tiles of scores, as a bias's gradient is, may read the same tile of that bias for
      // each.
      const bool is_invariant = !changing.empty() && statement.is<Map>() && e.type() == Type::Real &&
                                axes.size() == 2 && contains(axes, kernel.row) &&
                                kernel.is_tile(assign->target) && assign->target.operands().size() == 2 &&
                                subtract(axes, assign->target.operands()).empty() &&
                                !overlap(names_in(e), changing);
      if ((!axes.empty() && !is_by_row && !is_invariant) || is_of_step) return {};
      if (!named.contains(e)) {
        named[e] = kernel.declare_constant(e.name() + "_value",
                                           is_invariant ? assign->target.operands() : axes, e.type());
        block.push_back(assignment(named[e], e));
      }
      return named[e];
    };
    for (Expr* e : statement.expressions()) *e = rewrite(*e, name);
    if (auto* loop = statement.as<Loop>()) {
      name_in(loop->body, named, loop->axis.defined() ? NameSet{} : writes_of(statement), kernel, program);
    } else if (Block* body = statement.body()) {
      name_in(*body, named, changing, kernel, program);
    }
    block.push_back(std::move(statement));
  }
}

}  // namespace

void name_reads(BlockKernel& kernel, const Program& program) {
  name_in(kernel.body, {}, {}, kernel, program);
}

}  // namespace attnc::cuda
