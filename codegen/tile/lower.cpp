#include "attnc/codegen/tile/lower.h"

#include <algorithm>

#include "attnc/codegen/tile/tile_sort.h"
#include "attnc/codegen/tile/tile_stage.h"

namespace attnc {
namespace {

bool has_chunked_rows(const Buffer& buffer) {
  if (buffer.shape.empty() || !buffer.shape.back().is_const()) return false;
  const int64_t bytes = buffer.shape.back().integer() * static_cast<int64_t>(size_of(buffer.dtype));
  return bytes % kChunkBytes == 0 && (buffer.strides.empty() || buffer.strides.back() == Stride::Unit);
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
    buffer.is_aligned = plan.machine.gpu && has_chunked_rows(buffer) && !strides.is_misaligned(buffer.name);
    buffer.may_alias = std::ranges::any_of(algorithm.funcs, [&](const FuncDecl& func) {
      return algorithm.find_input(func.overwrites) != nullptr &&
             (func.name == buffer.name || func.overwrites == buffer.name);
    });
  }
  return buffers;
}

}  // namespace

Program tile_stages(const Plan& plan) {
  const auto& [algorithm, stages] = plan.pipeline;
  Program program{.algorithm = algorithm, .names = Names(algorithm)};
  program.buffers = buffers_of(algorithm, plan, program.names);
  for (size_t n = 0; n < stages.size(); ++n) (stages[n].sorts ? tile_sort : tile_stage)(plan, n, program);
  return program;
}

}  // namespace attnc
