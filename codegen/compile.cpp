#include "attnc/codegen/compile.h"

#include <algorithm>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/cpu/passes/passes.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/resources.h"
#include "attnc/codegen/tile/lower.h"
#include "attnc/codegen/tile/passes.h"
#include "attnc/codegen/tile/print.h"
#include "attnc/codegen/tile/verify.h"
#include "attnc/dsl/error.h"

namespace attnc {
namespace {

template <typename Kernel>
struct NamedPass {
  std::string_view name;
  void (*run)(Kernel&, const Program&);
};

/// Fits a pass to a table, whether or not it needs the program or more than a TileKernel.
template <auto kPass, typename Kernel>
void run_pass(Kernel& kernel, const Program& program) {
  if constexpr (std::is_invocable_v<decltype(kPass), Kernel&>) {
    kPass(kernel);
  } else {
    kPass(kernel, program);
  }
}

#define ATTNC_PASS(pass) {#pass, run_pass<pass>}

constexpr std::string_view kFirstPass = "tile_stages";

constexpr NamedPass<TileKernel> kSharedPasses[] = {
    ATTNC_PASS(invert_divisors),
    // Before reuse: a tile that has been reused is written twice, and can no longer move.
    ATTNC_PASS(hoist_invariants),
    ATTNC_PASS(filter_steps),
    ATTNC_PASS(reuse_tiles),
    ATTNC_PASS(remove_unused),
};

}  // namespace

namespace cpu {
namespace {

constexpr NamedPass<TileKernel> kPasses[] = {
    ATTNC_PASS(lay_out_tiles),
    ATTNC_PASS(align_steps),
    ATTNC_PASS(prepare_dots),
    // Before the reads that it follows are flattened.
    ATTNC_PASS(add_prefetches),
    ATTNC_PASS(vectorize),
    {"hoist_addresses", run_pass<hoist_invariants>},
    {"remove_leftovers", run_pass<remove_unused>},
};

constexpr NamedPass<TileKernel> kScalarPasses[] = {ATTNC_PASS(flatten_accesses)};

}  // namespace
}  // namespace cpu

namespace cuda {
namespace {

constexpr NamedPass<BlockKernel> kPasses[] = {
    // What a block computes.
    ATTNC_PASS(approximate_functions),
    ATTNC_PASS(name_reads),
    {"hoist_reads", run_pass<hoist_invariants>},
    {"remove_leftovers", run_pass<remove_unused>},
    ATTNC_PASS(skip_faulty_tasks),
    ATTNC_PASS(flatten_grid),
    {"confine_indices", run_pass<confine_all_indices>},
    // Where its tiles lie, and what each thread does with them.
    ATTNC_PASS(place_tiles),
    ATTNC_PASS(multiply_bytes),
    ATTNC_PASS(share_conversions),
    ATTNC_PASS(stage_diagonals),
    ATTNC_PASS(stage_biases),
    ATTNC_PASS(stage_operands),
    ATTNC_PASS(narrow_weights),
    ATTNC_PASS(share_look_ups),
    ATTNC_PASS(widen_loads),
    ATTNC_PASS(widen_stores),
    ATTNC_PASS(pad_axes),
    ATTNC_PASS(mask_padding),
    ATTNC_PASS(describe_boxes),
    ATTNC_PASS(defer_lane_sums),
    ATTNC_PASS(join_warps),
    ATTNC_PASS(round_operands),
    ATTNC_PASS(separate_initials),
    // When, and what waits for what.
    ATTNC_PASS(draw_tasks),
    ATTNC_PASS(overlap_steps),
    ATTNC_PASS(await_dots),
    ATTNC_PASS(make_rings),
    ATTNC_PASS(assign_roles),
    ATTNC_PASS(pin_waits),
    ATTNC_PASS(peel_masks),
    ATTNC_PASS(pipeline_copies),
    ATTNC_PASS(insert_barriers),
    ATTNC_PASS(overlap_merges),
};

constexpr NamedPass<BlockKernel> kScalarPasses[] = {
    ATTNC_PASS(flatten_grid),
    {"confine_indices", run_pass<confine_all_indices>},
    ATTNC_PASS(flatten_accesses),
};

}  // namespace
}  // namespace cuda

#undef ATTNC_PASS

namespace {

template <typename Kernel, size_t kCount, typename Callback>
Kernel run_table(const NamedPass<Kernel> (&passes)[kCount], Kernel kernel, const Program& program,
                 const Callback& observe) {
  for (const auto& [name, run] : passes) {
    run(kernel, program);
    if (observe) observe(name, kernel, program);
  }
  return kernel;
}

}  // namespace

Program lower(const Plan& plan, const Observer& observer) {
  Program program = tile_stages(plan);
  for (TileKernel& kernel : program.kernels) {
    if (observer.tiles) observer.tiles(kFirstPass, kernel, program);
    if (!kernel.lane.defined()) kernel = run_table(kSharedPasses, kernel, program, observer.tiles);
  }
  verify(program);
  return program;
}

TileKernel cpu::prepare(TileKernel kernel, const Program& program, const Observer& observer) {
  if (kernel.lane.defined()) return run_table(kScalarPasses, std::move(kernel), program, observer.tiles);
  return run_table(kPasses, std::move(kernel), program, observer.tiles);
}

cuda::BlockKernel cuda::prepare(const TileKernel& kernel, const Program& program, const Arch& arch,
                                const Observer& observer) {
  if (kernel.lane.defined())
    return run_table(kScalarPasses, block_of(kernel, arch), program, observer.blocks);
  for (BlockKernel attempt = block_of(kernel, arch);;) {
    BlockKernel prepared = run_table(kPasses, attempt, program, Observer{}.blocks);
    if (economise(attempt, prepared)) continue;
    claim_resources(prepared);
    if (observer.blocks) run_table(kPasses, attempt, program, observer.blocks);
    return prepared;
  }
}

void run_passes(const Plan& plan, const cuda::Arch* arch, const Observer& observer) {
  const Program program = lower(plan, observer);
  for (const TileKernel& kernel : program.kernels) {
    if (arch != nullptr) {
      cuda::prepare(kernel, program, *arch, observer);
    } else {
      cpu::prepare(kernel, program, observer);
    }
  }
}

std::string print_after(std::string_view pass, const Plan& plan, const cuda::Arch* arch) {
  std::vector<std::string> known = {std::string(kFirstPass)};
  const auto learn = [&](const auto& passes) {
    for (const auto& one : passes) known.emplace_back(one.name);
  };
  learn(kSharedPasses);
  arch != nullptr ? learn(cuda::kPasses) : learn(cpu::kPasses);
  if (std::ranges::find(known, pass) == known.end()) refuse_unknown("pass", pass, known);

  std::string text;
  const auto print = [&](std::string_view name, const auto& kernel, const Program& program) {
    if (name != pass) return;
    if (text.empty()) text = print_workspace(program);
    text += (text.empty() ? "" : "\n") + to_string(kernel);
  };
  run_passes(plan, arch, {print, print});
  return text;
}

}  // namespace attnc
