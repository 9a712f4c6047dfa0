#include "attnc/codegen/emit/launch_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/emit/interface.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

constexpr int64_t kMostBlocks = std::numeric_limits<int32_t>::max();

void add_limit(std::vector<Limit>& limits, Limit limit) {
  limit.holds = simplify(limit.holds);
  const auto is_same = [&](const Limit& other) { return other.holds.same(limit.holds); };
  if (!limit.holds.is(true) && std::ranges::none_of(limits, is_same)) limits.push_back(std::move(limit));
}

/// The count is taken in reals, where it cannot wrap around.
Limit size_limit(const Buffer& buffer) {
  Exprs extents;
  for (const Expr& extent : buffer.shape) extents.push_back(to_real(max(extent, 0)));
  return {product_of(extents, Type::Real) <= static_cast<double>(kMaxElements), "ATTNC_OUT_OF_MEMORY",
          "this call's workspace is past the limit of 2^48 elements"};
}

Limit grid_limit(const Launch& launch) {
  return {
      launch.blocks <= kMostBlocks, "ATTNC_CUDA_ERROR + int(cudaErrorInvalidConfiguration)",
      fmt::format("this call needs {{}} blocks, but CUDA can launch {}; use a smaller batch or fewer splits",
                  kMostBlocks),
      launch.blocks};
}

Limit map_limit(const TensorMap& map, const Program& program) {
  const Buffer& buffer = *program.find(map.buffer);
  const int64_t most_stride = kMapStrideLimit / static_cast<int64_t>(size_of(buffer.dtype));
  Expr is_empty = false;
  Expr fits = true;
  for (size_t axis = 0; axis < map.extents.size(); ++axis) {
    const Expr& extent = map.extents[axis];
    const Expr& stride = map.strides[axis];
    is_empty = is_empty || extent <= 0;
    fits = fits && extent <= kMostMapExtent && (extent == 1 || (0 <= stride && stride < most_stride));
  }
  const std::vector<const Buffer*> arguments = argument_buffers(program);
  const auto argument = std::ranges::find(arguments, &buffer);
  return {is_empty || fits,
          argument == arguments.end() ? "ATTNC_OUT_OF_MEMORY"
                                      : fmt::format("ATTNC_BAD_TENSOR + {}", argument - arguments.begin()),
          fmt::format("this kernel needs '{}' to have {}", buffer.name, kMapLimits)};
}

NameSet buffers_used(const Launch& launch) {
  NameSet used;
  for (const Parameter& parameter : launch.parameters) {
    if (parameter.kind == Parameter::Kind::Address) used.insert(parameter.name);
  }
  for (const TensorMap& map : launch.tensor_maps) used.insert(map.buffer);
  return used;
}

}  // namespace

int tensor_map_type(DType dtype) {
  switch (dtype) {
    case DType::I32: return 3;
    case DType::I64: return 5;
    case DType::F16: return 6;
    case DType::F32: return 7;
    case DType::F64: return 8;
    case DType::BF16: return 9;
    default: return 0;  // Plain bytes.
  }
}

int tensor_map_swizzle(const TensorMap& map) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(map.swizzle_bytes) / 32));
}

Exprs byte_strides(const TensorMap& map, DType dtype) {
  const auto element = static_cast<int64_t>(size_of(dtype));
  // The driver checks the stride of an axis with one position too, so that gets the length of a row.
  const Expr row = (map.extents[0] * element + kChunkBytes - 1) / kChunkBytes * kChunkBytes;
  Exprs strides;
  for (size_t axis = 1; axis < map.extents.size(); ++axis)
    strides.push_back(simplify(select(map.extents[axis] > 1, map.strides[axis] * element, row)));
  return strides;
}

Expr byte_origin(const TensorMap& map, DType dtype) {
  return simplify(map.origin * static_cast<int64_t>(size_of(dtype)));
}

const SlabLoop* LaunchPlan::loop_at(size_t n) const {
  const auto found =
      std::ranges::find_if(loops, [&](const SlabLoop& loop) { return loop.first <= n && n <= loop.last; });
  return found != loops.end() ? &*found : nullptr;
}

LaunchPlan plan_calls(const Program& program, std::vector<NameSet> uses, const Exprs& slabs) {
  LaunchPlan plan;
  for (size_t n = 0; n < slabs.size(); ++n) {
    if (!slabs[n].defined()) continue;
    if (n == 0 || !slabs[n - 1].defined() || !slabs[n - 1].same(slabs[n]))
      plan.loops.push_back({n, n, slabs[n]});
    plan.loops.back().last = n;
  }
  // What any kernel of a loop touches lives all through it.
  for (const auto& [first, last, count] : plan.loops) {
    for (size_t n = first + 1; n <= last; ++n) uses[first].merge(uses[n]);
    uses[last] = uses[first];
  }
  plan.workspace = lay_out_workspace(program, uses);
  for (const Region& region : plan.workspace.regions)
    add_limit(plan.limits, size_limit(*program.find(region.buffer)));
  return plan;
}

LaunchPlan plan_launches(const Program& program, std::vector<Launch> launches) {
  std::vector<NameSet> uses(launches.size());
  std::ranges::transform(launches, uses.begin(), buffers_used);
  Exprs slabs(launches.size());
  std::ranges::transform(launches, slabs.begin(), &Launch::slabs);
  LaunchPlan plan = plan_calls(program, uses, slabs);
  // A loop's first launch also follows its last, which may still read what it overwrites.
  for (const SlabLoop& loop : plan.loops) launches[loop.first].overlaps = false;
  for (const Launch& launch : launches) {
    add_limit(plan.limits, grid_limit(launch));
    for (const TensorMap& map : launch.tensor_maps) add_limit(plan.limits, map_limit(map, program));
  }
  plan.launches = std::move(launches);
  return plan;
}

}  // namespace attnc
