#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/cuda/passes/multiples.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Whether a tensor's elements along `axis` come in aligned runs that are wholly in use or wholly not.
bool has_runs(const Expr& access, const Expr& axis, int64_t run, const Program& program,
              const Multiples& multiples) {
  return program.find(access.name())->is_aligned && contiguous_axis(access, program).same(axis) &&
         access.operands().back().depends_on(axis) && multiples.holds(access.operands().back() - axis, run) &&
         multiples.holds(axis.extent(), run);
}

int64_t longest_run(const Statement& statement, const BlockKernel& kernel, const Program& program,
                    const Multiples& multiples) {
  const Assign& map = *statement.assign();
  const Expr& axis = map.lanes;
  if (!kernel.is_flat(statement)) {
    const int64_t run = kernel.columns.run;
    if (kernel.is_tile(map.target)) return kernel.is_shared(map.target) ? run : 1;
    const bool is_packable = size_of(program.find(map.target.name())->dtype) > 1;
    return is_packable && has_runs(map.target, axis, run, program, multiples) ? run : 1;
  }
  if (!kernel.is_shared(map.target)) return 1;
  const int64_t run = kChunkBytes / static_cast<int64_t>(size_of(kernel.tile_of(map.target).dtype));
  if (statement.is<Copy>()) return has_runs(map.value, axis, run, program, multiples) ? run : 1;
  // Single loads coalesce only if neighbouring threads take neighbouring elements.
  const auto is_streamed = [&](const Expr& e) {
    return e.op() == Op::Read && !kernel.is_tile(e) && e.depends_on(axis);
  };
  return any_node(map.value, is_streamed) ? 1 : run;
}

}  // namespace

void widen_stores(BlockKernel& kernel, const Program& program) {
  const Multiples multiples(kernel.body);
  walk(kernel.body, [&](Statement& statement) {
    Assign* assign = statement.assign();
    if (assign == nullptr || statement.is<Reduce>() || !assign->lanes.defined()) return;
    assign->run = longest_run(statement, kernel, program, multiples);
    // Chunks and single words can travel in the background.
    if (auto* copy = statement.as<Copy>();
        copy != nullptr && kernel.arch.has_tensor_pipeline() &&
        (copy->run > 1 || size_of(kernel.tile_of(copy->target).dtype) == 4))
      copy->engine = Copy::Engine::Async;
  });
}

}  // namespace attnc::cuda
