#include <algorithm>

#include "attnc/codegen/cuda/passes.h"
#include "attnc/codegen/linear.h"
#include "attnc/codegen/memory.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Proves that runs of neighbours start on whole multiples of their length.
class Alignment {
 public:
  Alignment(const BlockKernel& kernel, const Program& program) : program_(program) {
    walk(kernel.body, [&](const Statement& statement) {
      const Assign* let = statement.assign();
      if (const auto* loop = std::get_if<Loop>(&statement)) parts_[loop->index] = {loop->begin, loop->step};
      if (let != nullptr && let->kind == Assign::Kind::Map && let->target.op() == Op::Symbol)
        parts_[let->target] = {let->value};
    });
  }

  /// Whether a tensor's elements along `axis` come in aligned runs that are wholly in use or wholly not.
  bool has_runs(const Expr& access, const Expr& axis, int64_t run) const {
    return program_.find(access.name())->is_aligned && contiguous_axis(access, program_).same(axis) &&
           access.operands().back().depends_on(axis) && is_multiple(access.operands().back() - axis, run) &&
           is_multiple(axis.extent(), run);
  }

 private:
  bool is_multiple(const Expr& e, int64_t divisor) const {
    const Linear sum = Linear::of(e);
    return sum.constant % divisor == 0 && std::ranges::all_of(sum.terms, [&](const Linear::Term& term) {
             return term.factor % divisor == 0 || atom_is_multiple(term.atom, divisor);
           });
  }

  bool atom_is_multiple(const Expr& atom, int64_t divisor) const {
    const auto holds = [&](const Expr& e) { return is_multiple(e, divisor); };
    if (atom.op() == Op::Mul) return std::ranges::any_of(atom.operands(), holds);
    if (atom.op() == Op::Min || atom.op() == Op::Max) return std::ranges::all_of(atom.operands(), holds);
    const auto found = parts_.find(atom);
    return found != parts_.end() && std::ranges::all_of(found->second, holds);
  }

  const Program& program_;
  /// For each scalar, values of which it is a whole combination.
  ExprMap<Exprs> parts_;
};

int64_t longest_run(const Assign& map, const BlockKernel& kernel, const Program& program,
                    const Alignment& alignment) {
  const Expr& axis = map.lanes;
  if (!kernel.is_flat(map)) {
    const int64_t run = kernel.columns.run;
    if (kernel.is_tile(map.target)) return kernel.is_shared(map.target) ? run : 1;
    return alignment.has_runs(map.target, axis, run) ? run : 1;
  }
  if (!kernel.is_shared(map.target)) return 1;
  const int64_t run = kChunkBytes / static_cast<int64_t>(size_of(kernel.shared.at(map.target.name()).dtype));
  if (kernel.is_copy(map, program)) return alignment.has_runs(map.value, axis, run) ? run : 1;
  // Single loads coalesce only if neighbouring threads take neighbouring elements.
  const auto is_streamed = [&](const Expr& e) {
    return e.op() == Op::Read && !kernel.is_tile(e) && e.depends_on(axis);
  };
  return any_node(map.value, is_streamed) ? 1 : run;
}

}  // namespace

void widen_stores(BlockKernel& kernel, const Program& program) {
  const Alignment alignment(kernel, program);
  for_assigns(kernel.body, [&](Assign& assign) {
    if (assign.kind == Assign::Kind::Map && assign.lanes.defined())
      assign.run = longest_run(assign, kernel, program, alignment);
  });
}

}  // namespace attnc::cuda
