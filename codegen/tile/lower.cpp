#include "attnc/codegen/tile/lower.h"

#include <algorithm>
#include <iterator>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/slabs.h"
#include "attnc/codegen/tile/tile_sort.h"
#include "attnc/codegen/tile/tile_stage.h"

namespace attnc {
namespace {

bool has_chunked_rows(const Buffer& buffer, const Algorithm& algorithm, const Strides& strides) {
  if (buffer.shape.empty() || (!buffer.strides.empty() && buffer.strides.back() != Stride::Unit))
    return false;
  if (buffer.shape.back().is_const()) return fills_chunks(buffer.shape.back().integer(), buffer.dtype);
  const InputDecl* input = algorithm.find_input(buffer.name);
  return input != nullptr && may_span_scores(*input) && strides.fills_chunks(buffer.name);
}

std::vector<Buffer> buffers_of(const Algorithm& algorithm, const Plan& plan, Names& names) {
  const Strides& strides = plan.strides;
  std::vector<Buffer> buffers;
  for (const InputDecl& input : algorithm.inputs) {
    buffers.push_back({input.name, Buffer::Role::Input, input.dtype, input.shape});
  }
  for (const FuncDecl& func : algorithm.funcs) {
    if (func.placement == Placement::Scan || func.placement == Placement::Local) continue;
    const bool is_output = func.placement == Placement::Output;
    buffers.push_back(
        {func.name, is_output ? Buffer::Role::Output : Buffer::Role::Workspace, func.dtype, func.shape});
  }
  for (Buffer& buffer : buffers) {
    for (size_t axis = 0; buffer.role != Buffer::Role::Workspace && axis < buffer.shape.size(); ++axis) {
      buffer.strides.push_back(strides.of(buffer.name, axis, buffer.shape.size()));
      buffer.stride_names.push_back(names.fresh(buffer.name + "_stride" + std::to_string(axis)));
    }
    buffer.is_aligned = plan.machine.gpu && has_chunked_rows(buffer, algorithm, strides) &&
                        !strides.is_misaligned(buffer.name);
    buffer.may_alias = std::ranges::any_of(algorithm.funcs, [&](const FuncDecl& func) {
      return algorithm.find_input(func.overwrites) != nullptr &&
             (func.name == buffer.name || func.overwrites == buffer.name);
    });
  }
  return buffers;
}

/// The kernels of one stage, and the buffers that they read and write.
struct StageRun : Touched {
  std::vector<TileKernel> kernels;
};

std::vector<StageRun> runs_of_stages(const Program& program) {
  std::vector<StageRun> runs;
  for (const TileKernel& kernel : program.kernels) {
    if (runs.empty() || runs.back().kernels[0].stage != kernel.stage) runs.emplace_back();
    StageRun& run = runs.back();
    run.kernels.push_back(kernel);
    run.add(kernel, program);
  }
  return runs;
}

/// Runs each stage that no other reads, such as a weight's gradient, as soon as its operands are there. Their
/// space in the workspace is then free for the stages that follow.
void finish_early(Program& program) {
  if (std::ranges::any_of(program.buffers, &Buffer::may_alias)) return;
  std::vector<StageRun> runs = runs_of_stages(program);
  for (auto run = runs.begin(); run != runs.end(); ++run) {
    const auto reads_it = [&](const StageRun& later) { return overlap(later.read, run->written); };
    const auto must_follow = [&](const StageRun& earlier) { return run->must_follow(earlier); };
    if (std::any_of(run + 1, runs.end(), reads_it)) continue;
    const auto place = std::find_if(std::reverse_iterator(run), runs.rend(), must_follow).base();
    if (place != runs.begin()) std::rotate(place, run, run + 1);
  }
  program.kernels.clear();
  for (const StageRun& run : runs)
    program.kernels.insert(program.kernels.end(), run.kernels.begin(), run.kernels.end());
}

Program tile_each_stage(const Plan& plan, bool has_slabs) {
  const auto& [algorithm, stages] = plan.pipeline;
  Program program{.algorithm = algorithm, .names = Names(algorithm)};
  program.buffers = buffers_of(algorithm, plan, program.names);
  if (has_slabs) program.slab = natural(program.names.fresh("slab"));
  for (size_t n = 0; n < stages.size(); ++n) (stages[n].sorts ? tile_sort : tile_stage)(plan, n, program);
  if (algorithm.derivation) finish_early(program);
  return program;
}

}  // namespace

Program tile_stages(const Plan& plan) {
  for (size_t place = 0; place < plan.pipeline.stages.size(); ++place) {
    if (!slabs_of(plan, place)) continue;
    if (Program program = tile_each_stage(plan, true); fold_slabs(plan, program)) return program;
    break;
  }
  return tile_each_stage(plan, false);
}

}  // namespace attnc
