#include "attnc/codegen/cuda/resources.h"

#include <algorithm>

#include "attnc/codegen/compile.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/error.h"

namespace attnc::cuda {
namespace {

/// Past a few hundred they spill, and past this they take minutes to compile as well.
constexpr int64_t kMostSlots = 1024;
/// What leaves room for addresses among the 128 registers that each of 512 threads can have.
constexpr int64_t kPairedSlots = 112;
/// The period of the widest swizzle.
constexpr int64_t kSwizzleBytes = 1024;

int64_t slots_of(const BlockKernel& kernel) {
  int64_t total = 0;
  for (const Tile& tile : kernel.tiles) {
    if (tile.layout != Layout::Spread) continue;
    int64_t slots = 1;
    for (const Expr& axis : tile.axes())
      slots *= (axis.same(kernel.row) ? kernel.rows : kernel.columns).slots(axis);
    total += slots;
  }
  return total;
}

/// The most buffers that a step's operands have.
int64_t stages_of(const BlockKernel& kernel) {
  int64_t most = 1;
  for (const Tile& tile : kernel.tiles) most = std::max(most, tile.buffers);
  return std::min(most, kernel.stages);
}

}  // namespace

SharedLayout lay_out_shared(const BlockKernel& kernel) {
  std::multimap<int64_t, std::string, std::greater<>> by_size;
  for (const Tile& tile : kernel.tiles) {
    if (tile.space == Space::Shared) by_size.emplace(tile.buffers * bytes_of(tile), tile.name());
  }
  SharedLayout layout;
  for (const auto& [bytes, name] : by_size) {
    layout.offsets[name] = round_up(layout.bytes, std::min(bytes & -bytes, kSwizzleBytes));
    layout.bytes = layout.offsets[name] + bytes;
  }
  return layout;
}

bool economise(BlockKernel& attempt, const BlockKernel& prepared) {
  if (lay_out_shared(prepared).bytes <= attempt.arch.shared_bytes || attempt.reads_in_place) return false;
  if (attempt.stages > 1) {
    --attempt.stages;
  } else {
    read_in_place(attempt);
  }
  return true;
}

void claim_resources(BlockKernel& kernel) {
  const int64_t bytes = lay_out_shared(kernel).bytes;
  const int64_t slots = slots_of(kernel);
  if (bytes > kernel.arch.shared_bytes) {
    refuse(
        "the tiles of '{}' need {} bytes of shared memory, but {} has {}; use a smaller 'tile_rows' or "
        "'tile_stream'",
        kernel.name, bytes, kernel.arch.name, kernel.arch.shared_bytes);
  }
  if (slots > kMostSlots) {
    refuse(
        "the tiles of '{}' need {} registers in each thread, and the limit is {}; use more 'warps', or a "
        "smaller 'tile_rows' or 'tile_stream'",
        kernel.name, slots, kMostSlots);
  }
  // Two warpgroups of one block meet at each step, so both want the matrix units at once. Those of two blocks
  // drift apart.
  kernel.is_paired = kernel.has_warpgroup_dots && kernel.warps == 8 && slots <= kPairedSlots &&
                     2 * (bytes + 1024) <= kernel.arch.shared_bytes;
}

Plan as_built(Plan plan, const Arch& arch) {
  const Program program = lower(plan);
  std::map<size_t, int64_t> stages;
  for (const TileKernel& kernel : program.kernels)
    stages[kernel.stage] = std::max(stages[kernel.stage], stages_of(prepare(kernel, program, arch)));
  for (const auto& [place, built] : stages) {
    Stage& stage = plan.pipeline.stages[place];
    if (built >= stage.schedule.stages.value_or(1)) continue;
    stage.notes.push_back(
        fmt::format("stages={} was asked for, but more buffers do not fit, or no copy can start early",
                    stage.schedule.stages.value_or(1)));
    stage.schedule.stages = built;
  }
  return plan;
}

bool fits(const Plan& plan, const Arch& arch) {
  try {
    as_built(plan, arch);
    return true;
  } catch (const UserError&) {
    return false;
  }
}

}  // namespace attnc::cuda
