#include "attnc/codegen/schedule/strategy.h"

#include <algorithm>

#include "attnc/codegen/algorithm/reductions.h"

namespace attnc {
namespace {

std::vector<DType> sixteen_bit_types(const Machine& machine) {
  if (!machine.native_dot) return {};
  return machine.gpu ? std::vector{DType::F16, DType::BF16} : std::vector{*machine.native_dot};
}

/// Whether a func is an output of that type, or serves one. What training adds is as precise as the forward
/// pass that it belongs to.
bool ends_in(DType dtype, const FuncDecl& func, const Algorithm& algorithm) {
  const auto has_type = [&](const FuncDecl* output) { return output->dtype == dtype; };
  const Algorithm& written = algorithm.derivation ? algorithm.derivation->original : algorithm;
  const FuncDecl* own = written.find_func(func.name);
  if (own != nullptr && own->placement == Placement::Output) return has_type(own);
  return func.dtype == dtype || std::ranges::any_of(written.outputs(), has_type);
}

/// How many of a store's axes its sums span. An axis that only picks among row statistics is not one.
size_t width_of(const Store& store) {
  const Exprs sums = streamed_reductions(store.value);
  return std::ranges::count_if(store.target.free_axes(), [&](const Expr& axis) {
    return sums.empty() || std::ranges::any_of(sums, [&](const Expr& sum) { return sum.depends_on(axis); });
  });
}

}  // namespace

std::optional<DType> result_type_of(const Stage& stage, const Algorithm& algorithm, const Machine& machine) {
  // Row statistics are f32 beside any result, and so is a scan's state.
  size_t widest = 0;
  for (const Store& store : stage.stores) widest = std::max(widest, width_of(store));
  for (const DType dtype : sixteen_bit_types(machine)) {
    const auto is_narrow = [&](const Store& store) {
      return ends_in(dtype, *algorithm.find_func(store.target.name()), algorithm);
    };
    const auto allows = [&](const Store& store) {
      return stage.scan || width_of(store) < widest || is_narrow(store);
    };
    if (std::ranges::any_of(stage.stores, is_narrow) && std::ranges::all_of(stage.stores, allows))
      return dtype;
  }
  return std::nullopt;
}

Strategy strategy_for(const Stage& stage, const Algorithm& algorithm, const Machine& machine) {
  Strategy strategy{.narrow_types = sixteen_bit_types(machine),
                    .result_type = result_type_of(stage, algorithm, machine)};
  if (!machine.gpu) {
    strategy.skips_zero_weights = strategy.reduces_a_step_early = true;
    return strategy;
  }
  strategy.picks_by_sums = strategy.narrows_few_rows = strategy.converts_operands =
      strategy.merges_single_rows = true;
  strategy.trails_maximum = strategy.result_type.has_value();
  strategy.has_roles = strategy.multiplies_bytes = stage.schedule.copies == Copies::Bulk;
  strategy.has_fp8_weights = strategy.has_roles && strategy.trails_maximum && !algorithm.derivation &&
                             stage.schedule.fp8_weights == true;
  // A search takes the whole block, and a producer must know its steps by itself.
  strategy.searches_steps = !strategy.has_roles;
  strategy.searches_by_votes = strategy.streams_patches = true;
  // A dot that starts early holds its operand beside the scores, and a long step leaves no registers for
  // that.
  strategy.starts_dots_early = strategy.has_roles && stage.schedule.tile_stream <= 64;
  strategy.resident_blocks = machine.cores;
  // A backward step streams more bytes, so fewer heads fit the cache together.
  if (!stage.stream.empty() && stage.schedule.lanes == Lanes::Rows)
    strategy.section_tasks = stage.is_backward ? 256 : 512;
  strategy.side_sums =
      stage.schedule.deterministic == false ? Strategy::Sharing::AnyOrder : Strategy::Sharing::InTurn;
  return strategy;
}

}  // namespace attnc
