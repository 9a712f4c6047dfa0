#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/print/kernel.h"
#include "attnc/codegen/tile/passes.h"
#include "attnc/dsl/error.h"

namespace attnc::cuda {
namespace {

/// Past a few hundred they spill, and past this they take minutes to compile as well.
constexpr int64_t kMostSlots = 1024;
/// What leaves room for addresses among the 128 registers that each of 512 threads can have.
constexpr int64_t kPairedSlots = 112;

BlockKernel run_passes(BlockKernel kernel, const Program& program, const Arch& arch) {
  name_reads(kernel, program);
  hoist_invariants(kernel, program);
  remove_unused(kernel, program);
  flatten_grid(kernel);
  walk(kernel.body, [&](Statement& statement) {
    for (Expr* e : statement.expressions()) *e = confine_indices(*e, program.algorithm);
  });
  place_tiles(kernel, program, arch.has_warpgroups());
  stage_operands(kernel, program);
  widen_stores(kernel, program);
  pad_axes(kernel, program);
  mask_padding(kernel);
  join_warps(kernel, program);
  round_operands(kernel);
  await_dots(kernel);
  pipeline_copies(kernel, program);
  insert_barriers(kernel, program);
  return kernel;
}

int64_t slots_of(const BlockKernel& kernel) {
  int64_t total = 0;
  for (const Expr& tile : kernel.tiles) {
    if (kernel.is_shared(tile) || kernel.fragments.contains(tile.name())) continue;
    int64_t slots = 1;
    for (const Expr& axis : tile.operands())
      slots *= (axis.same(kernel.row) ? kernel.rows : kernel.columns).slots(axis);
    total += slots;
  }
  return total;
}

}  // namespace

BlockKernel block_of(const TileKernel& kernel) {
  BlockKernel block{kernel};
  block.thread = natural(block.names.fresh("thread"));
  block.block = natural(block.names.fresh("block_index"));
  block.rows.origin = natural(block.names.fresh("thread_row"));
  block.columns.origin = natural(block.names.fresh("thread_column"));
  return block;
}

BlockKernel prepare(const TileKernel& kernel, const Program& program, const Arch& arch) {
  BlockKernel attempt = block_of(kernel);
  attempt.has_async_copies = arch.has_tensor_pipeline();
  BlockKernel prepared = run_passes(attempt, program, arch);
  const auto excess = [&] { return lay_out_shared(prepared).bytes > arch.shared_bytes; };
  while (excess() && attempt.stages > 1) {
    --attempt.stages;
    prepared = run_passes(attempt, program, arch);
  }
  if (excess()) {
    read_in_place(attempt);
    prepared = run_passes(attempt, program, arch);
  }
  if (excess()) {
    refuse(
        "the tiles of '{}' need {} bytes of shared memory, but {} has {}; use a smaller 'tile_rows' or "
        "'tile_stream'",
        kernel.name, lay_out_shared(prepared).bytes, arch.name, arch.shared_bytes);
  }
  if (const int64_t slots = slots_of(prepared); slots > kMostSlots) {
    refuse(
        "the tiles of '{}' need {} registers in each thread, and the limit is {}; use more 'warps', or a "
        "smaller 'tile_rows' or 'tile_stream'",
        kernel.name, slots, kMostSlots);
  }
  // Two warpgroups of one block meet at each step, so both want the matrix units at once. Those of two blocks
  // drift apart.
  prepared.is_paired = prepared.has_warpgroup_dots && prepared.warps == 8 &&
                       slots_of(prepared) <= kPairedSlots &&
                       2 * (lay_out_shared(prepared).bytes + 1024) <= arch.shared_bytes;
  return prepared;
}

bool fits(const Program& program, const Arch& arch) {
  try {
    for (const TileKernel& kernel : program.kernels) prepare(kernel, program, arch);
    return true;
  } catch (const UserError&) {
    return false;
  }
}

}  // namespace attnc::cuda
