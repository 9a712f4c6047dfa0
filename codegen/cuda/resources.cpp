#include "attnc/codegen/cuda/resources.h"

#include <algorithm>

#include "attnc/codegen/compile.h"
#include "attnc/codegen/cuda/occupancy.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/error.h"

namespace attnc::cuda {
namespace {

/// Past a few hundred they spill, and past this they take minutes to compile as well.
constexpr int64_t kMostSlots = 1024;
/// What leaves room for addresses among the 128 registers that each of 512 threads can have.
constexpr int64_t kPairedSlots = 112;
/// The warps that a multiprocessor holds when each thread has the most registers that it can.
constexpr int kWarpsWithAllRegisters = 8;
/// The period of the widest swizzle.
constexpr int64_t kSwizzleBytes = 1024;

int64_t slots_along(const Exprs& axes, const BlockKernel& kernel) {
  int64_t slots = 1;
  for (const Expr& axis : axes) slots *= (axis.same(kernel.row) ? kernel.rows : kernel.columns).slots(axis);
  return slots;
}

int64_t slots_of(const BlockKernel& kernel) {
  int64_t total = 0;
  for (const Tile& tile : kernel.tiles) {
    if (tile.layout == Layout::Spread) total += slots_along(tile.axes(), kernel);
  }
  return total;
}

/// The registers that a step needs for what it loads element by element, as it does a bias.
int64_t loaded_slots(const BlockKernel& kernel) {
  int64_t most = 0;
  const auto count = [&](const auto& loop) {
    for_each<Map>(loop.body, [&](const Map& map) {
      const Exprs& axes = map.target.operands();
      const auto spans_tile = [&](const Expr& e) {
        return e.op() == Op::Load && subtract(axes, e.free_axes()).empty();
      };
      if (kernel.in_registers(map.target) && any_node(map.value, spans_tile))
        most = std::max(most, slots_along(axes, kernel));
    });
  };
  for_each<Loop>(kernel.body, count);
  for_each<While>(kernel.body, count);
  return most;
}

int64_t fitting_blocks(const BlockKernel& kernel) {
  return blocks_in_shared_memory(lay_out_shared(kernel).bytes, kernel.arch.shared_bytes);
}

/// What a thread needs besides its tiles.
constexpr int64_t kScalarRegisters = 32;

/// The registers that a thread's tiles take together, fragments included.
int64_t registers_of(const BlockKernel& kernel) {
  int64_t total = slots_of(kernel);
  for (const Tile& tile : kernel.tiles) {
    if (tile.layout == Layout::Fragments) total += bytes_of(tile) / 4 / kernel.threads();
  }
  return total;
}

/// A block starts with a multiprocessor's registers shared out evenly, in eights, among its warpgroups.
RegisterShares shares_leaving(int64_t fewest, const BlockKernel& kernel) {
  constexpr int64_t kPerWarpgroupThread = 512;
  const int64_t groups = kernel.warps / kWarpgroupWarps;
  if (groups < 2) return {};
  const int64_t all = kPerWarpgroupThread / (groups + 1) / 8 * 8 * (groups + 1);
  const int64_t consumers = (all - fewest) / groups / 8 * 8;
  return {consumers, all - groups * consumers};
}

bool fits_in(const RegisterShares& shares, const BlockKernel& kernel) {
  return registers_of(kernel) + kScalarRegisters <= (shares.consumers > 0 ? shares.consumers : 255);
}

/// Without roles, other blocks' warps hide a block's waits. That is worth more than copying a bias early.
bool biases_crowd_out_blocks(const BlockKernel& kernel) {
  BlockKernel without = kernel;
  std::erase_if(without.tiles, [&](const Tile& tile) { return kernel.biases.contains(tile.name()); });
  const int64_t blocks = fitting_blocks(kernel);
  return !kernel.strategy.has_roles && blocks * kernel.warps < kWarpsWithAllRegisters &&
         blocks < fitting_blocks(without);
}

/// Gives each of a block's optional buffers back to it, for a new start with `bias_buffers`.
void restore_buffers(BlockKernel& attempt, int64_t bias_buffers) {
  attempt.task_buffers = 2;
  attempt.stages_results = true;
  attempt.bias_buffers = bias_buffers;
}

/// What a kernel lacks, if it was meant to have roles and was built without.
std::string_view needed_for_roles(const BlockKernel& kernel) {
  const auto tests_a_tile = [](const Statement& statement) {
    return statement.is<Reduce>() && statement.assign()->target.operands().empty();
  };
  if (!kernel.has_warpgroup_dots) return "16-bit or fp8 dots on tiles of at least 64 rows";
  if (any_statement(If{true, kernel.body}, tests_a_tile))
    return "a mask whose steps can be found without a pass over a tile";
  return "room for two steps in shared memory, and at most 16 warps";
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
  for (const Ring& ring : kernel.rings) {
    layout.offsets[ring.name] = layout.bytes;
    layout.bytes += 2 * ring.buffers * static_cast<int64_t>(sizeof(uint64_t));
  }
  return layout;
}

RegisterShares share_registers(const BlockKernel& kernel) {
  return shares_leaving(has_registers_for_all_tiles(kernel) ? 32 : 24, kernel);
}

bool has_registers_for_all_tiles(const BlockKernel& kernel) {
  return fits_in(shares_leaving(32, kernel), kernel);
}

bool economise(BlockKernel& attempt, const BlockKernel& prepared) {
  bool& has_roles = attempt.strategy.has_roles;
  const bool is_over = lay_out_shared(prepared).bytes > attempt.arch.shared_bytes;
  const bool keeps_roles = prepared.strategy.has_roles;
  const bool has_biases = !prepared.biases.empty();
  if (has_roles == keeps_roles && (!is_over || attempt.reads_in_place) && !biases_crowd_out_blocks(prepared))
    return false;
  if (keeps_roles && attempt.task_buffers > 1) {
    attempt.task_buffers = 1;
  } else if (keeps_roles && has_biases && attempt.bias_buffers > 1) {
    attempt.bias_buffers = 1;
  } else if (keeps_roles && attempt.stages_results) {
    attempt.stages_results = false;
  } else if (has_biases && (!keeps_roles || attempt.stages <= 2)) {
    restore_buffers(attempt, 0);
  } else if (has_roles && (!keeps_roles || attempt.stages <= 2)) {
    has_roles = false;
    restore_buffers(attempt, 2);
  } else if (attempt.stages > 1) {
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
  const int64_t fitting = fitting_blocks(kernel);
  const bool is_paired = kernel.has_warpgroup_dots && !kernel.strategy.has_roles && kernel.warps == 8 &&
                         slots + loaded_slots(kernel) <= kPairedSlots && fitting >= 2;
  // Where shared memory runs out first, ptxas would spill to make room for blocks that cannot come.
  const bool has_spare_registers = fitting * kernel.warps <= kWarpsWithAllRegisters;
  kernel.least_blocks = is_paired ? 2 : kernel.strategy.has_roles || has_spare_registers ? 1 : 0;
}

Plan as_built(Plan plan, const Arch& arch) {
  const Program program = lower(plan);
  std::vector<Schedule> built(plan.pipeline.stages.size(), {.stages = 1, .copies = Copies::Async});
  std::vector<std::string_view> lacking(
      built.size(), arch.has_warpgroups()
                        ? "a stream of 16-bit or fp8 dots with many rows, sums up to 256 wide, and no ranking"
                        : "sm_90a");
  for (const TileKernel& kernel : program.kernels) {
    const BlockKernel prepared = prepare(kernel, program, arch);
    Schedule& own = built[kernel.stage];
    own.stages = std::max(own.stages.value_or(1), stages_of(prepared));
    if (prepared.strategy.has_roles) own.copies = Copies::Bulk;
    if (kernel.strategy.has_roles) lacking[kernel.stage] = needed_for_roles(prepared);
    if (std::ranges::count(prepared.tiles, Layout::Turned, &Tile::layout) > 0) own.fp8_weights = true;
  }
  for (size_t n = 0; n < built.size(); ++n) {
    Stage& stage = plan.pipeline.stages[n];
    Schedule& asked = stage.schedule;
    if (asked.stages > built[n].stages) {
      stage.notes.push_back(
          fmt::format("stages={} was asked for, but more buffers do not fit, or no copy can start early",
                      asked.stages.value_or(1)));
      asked.stages = built[n].stages;
    }
    if (built[n].copies != Copies::Bulk &&
        (asked.copies == Copies::Bulk || plan.choices.pinned.copies == Copies::Bulk)) {
      if (stage.contracts || n == plan.main)
        stage.notes.push_back(fmt::format("copies=bulk needs {}", lacking[n]));
      asked.copies = Copies::Async;
    }
    if (asked.fp8_weights == true && !built[n].fp8_weights) {
      stage.notes.emplace_back(
          "fp8_weights needs copies=bulk, and a softmax's own weights times fp8 values up to 128 wide");
      asked.fp8_weights = false;
    }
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
