
#include <algorithm>
#include <bit>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/multiples.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Whether a tensor's elements along `axis` come in aligned runs that are wholly in use or wholly not. An
/// aligned row ends with a run, so the access may leave it.
bool has_runs(const Expr& access, const Expr& axis, int64_t run, const Program& program,
              const Multiples& multiples) {
  return program.find(access.name())->is_aligned &&
         contiguous_axis(access, program, /*may_run_out=*/true).same(axis) &&
         access.operands().back().depends_on(axis) && multiples.holds(access.operands().back() - axis, run) &&
         multiples.holds(axis.extent(), run);
}

int64_t longest_run(const Statement& statement, const BlockKernel& kernel, const Program& program,
                    const Multiples& multiples) {
  const Assign& map = *statement.assign();
  const Expr& axis = map.lanes;
  if (kernel.is_shared(map.target) && !map.target.operands().back().depends_on(axis)) return 1;
  if (!kernel.is_flat(statement)) {
    const int64_t run = kernel.columns.run;
    if (statement.is<Copy>()) return run;
    if (kernel.is_tile(map.target)) return kernel.is_shared(map.target) ? run : 1;
    const DType dtype = program.find(map.target.name())->dtype;
    const bool is_packable = is_float(dtype) && size_of(dtype) > 1;
    return is_packable && has_runs(map.target, axis, run, program, multiples) ? run : 1;
  }
  if (!kernel.is_shared(map.target)) {
    const int64_t run = kChunkBytes / static_cast<int64_t>(size_of(program.find(map.target.name())->dtype));
    const bool is_plain = map.value.is_const() ||
                          (statement.is<Map>() && run == kChunkBytes / 2 && kernel.is_shared(map.value));
    return is_plain && run < kChunkBytes && has_runs(map.target, axis, run, program, multiples) ? run : 1;
  }
  const int64_t run = kChunkBytes / static_cast<int64_t>(size_of(kernel.tile_of(map.target).dtype));
  if (statement.is<Copy>()) return has_runs(map.value, axis, run, program, multiples) ? run : 1;
  // Single loads coalesce only if neighbouring threads take neighbouring elements.
  const auto is_streamed = [&](const Expr& e) {
    return e.op() == Op::Read && !kernel.is_tile(e) && e.depends_on(axis);
  };
  return any_node(map.value, is_streamed) ? 1 : run;
}

/// The reads of tensors in a statement that run along its lanes.
Exprs streamed_reads(const Assign& assign, const BlockKernel& kernel) {
  return collect(assign.value, [&](const Expr& e) {
    return e.op() == Op::Read && !kernel.is_tile(e) && assign.lanes.defined() && e.depends_on(assign.lanes);
  });
}

/// The one axis along which a kernel of plain maps and sums reads its tensors, and the longest run of it that
/// every access can move as one chunk.
std::pair<Expr, int64_t> common_run(const BlockKernel& kernel, const Program& program) {
  Expr axis;
  Exprs accesses;
  bool is_plain =
      std::ranges::none_of(kernel.tiles, [](const Tile& tile) { return tile.space == Space::Shared; });
  walk(kernel.body, [&](const Statement& statement) {
    is_plain = is_plain && !statement.is<Dot>() && !statement.is<Loop>();
    const Assign* assign = statement.assign();
    if (assign == nullptr || !assign->lanes.defined()) return;
    if (!axis.defined()) axis = assign->lanes;
    is_plain = is_plain && subtract(statement.axes(), {kernel.row, axis}).empty();
    accesses = unite(accesses, streamed_reads(*assign, kernel));
    if (!assign->value.is_const() && !kernel.is_tile(assign->target) && assign->target.depends_on(axis))
      add_unique(accesses, assign->target);
  });
  int64_t run = kChunkBytes;
  for (const Expr& access : accesses) {
    const DType dtype = program.find(access.name())->dtype;
    run = std::min(run, dtype == kernel.real || size_of(dtype) == 2
                            ? kChunkBytes / static_cast<int64_t>(size_of(dtype))
                            : 1);
  }
  const Multiples multiples(kernel.body);
  const auto fits = [&](const Expr& access) { return has_runs(access, axis, run, program, multiples); };
  return {axis, is_plain && !accesses.empty() && std::ranges::all_of(accesses, fits) ? run : 1};
}

}  // namespace

void widen_loads(BlockKernel& kernel, const Program& program) {
  const auto [axis, run] = common_run(kernel, program);
  if (run == 1 || kernel.columns.warps > 1 || kernel.rows.lanes > 1) return;
  const auto runs = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(capacity_of(axis) / run)));
  kernel.columns.run = run;
  kernel.columns.lanes = std::min(runs, kWarpLanes);
  kernel.rows.lanes = kWarpLanes / kernel.columns.lanes;
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    Assign* assign = statement.assign();
    for (const Expr& read : assign != nullptr ? streamed_reads(*assign, kernel) : Exprs{}) {
      const Exprs axes = intersect({kernel.row, assign->lanes}, read.free_axes());
      const Expr tile =
          kernel.declare_in(Space::Registers, Layout::Spread, read.name() + "_tile", axes, kernel.real);
      out.emplace_back(Copy{{.target = tile, .value = read, .lanes = assign->lanes}});
      assign->value = substitute(assign->value, {{read, tile}});
    }
    out.push_back(std::move(statement));
  });
}

void widen_stores(BlockKernel& kernel, const Program& program) {
  const Multiples multiples(kernel.body);
  walk(kernel.body, [&](Statement& statement) {
    Assign* assign = statement.assign();
    if (assign == nullptr || statement.is<Reduce>() || !assign->lanes.defined()) return;
    assign->run = longest_run(statement, kernel, program, multiples);
    // Chunks and single words can travel in the background.
    if (auto* copy = statement.as<Copy>();
        copy != nullptr && kernel.is_shared(copy->target) && kernel.arch.has_tensor_pipeline() &&
        (copy->run > 1 || size_of(kernel.tile_of(copy->target).dtype) == 4))
      copy->engine = Copy::Engine::Async;
  });
}

}  // namespace attnc::cuda
