#include <algorithm>
#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Two tiles of sums and one of scores must fit a thread's registers.
constexpr int64_t kWidestValues = 128;

/// The last statement of a block that writes a tile, if that is a map.
Map* last_map_into(const Expr& tile, Block& block) {
  const auto found = std::find_if(block.rbegin(), block.rend(), [&](const Statement& statement) {
    return writes_of(statement).contains(tile.name());
  });
  return found != block.rend() ? found->as<Map>() : nullptr;
}

/// The map that widens the fp8 values of a dot whose left operand holds a softmax's weights as they are. Any
/// other factor could leave the range of a narrow type.
Map* widening_for(const Dot& dot, Block& before, const BlockKernel& kernel) {
  if (!kernel.in_registers(dot.left()) || !dot.initial.defined()) return nullptr;
  const Map* weights = last_map_into(dot.left(), before);
  Map* values = last_map_into(dot.right(), before);
  const bool suits = weights != nullptr && is_intrinsic(weights->value, Intrinsic::FusedDecay) &&
                     values != nullptr && kernel.is_shared(values->value) &&
                     kernel.tile_of(values->value).dtype == DType::F8 &&
                     values->value.same(kernel.tile_of(values->value).element) &&
                     std::ranges::equal(values->value.operands(), Exprs{dot.over[0], dot.lanes}, &Expr::same);
  return suits ? values : nullptr;
}

/// Gives the map that adds a step's sums to the others.
Map multiply_in_fp8(Dot& dot, Map& values, BlockKernel& kernel) {
  // The instruction wants the reduced axis innermost.
  values.target = values.target.with({dot.lanes, dot.over[0]});
  values.lanes = dot.over[0];
  *kernel.find(values.target.name()) = {values.target, DType::F8, Space::Shared, Layout::Turned};
  dot.value = dot.left() * values.target;
  // It keeps only 14 bits of a sum, which would lose the later steps of a long stream.
  const Expr part =
      kernel.declare_in(Space::Registers, Layout::Spread, "part", dot.target.operands(), kernel.real);
  return {{.target = std::exchange(dot.target, part),
           .value = std::exchange(dot.initial, {}) + part,
           .lanes = dot.lanes}};
}

}  // namespace

void narrow_weights(BlockKernel& kernel) {
  if (!kernel.has_warpgroup_dots) return;
  const Block original = kernel.body;
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    auto* dot = statement.as<Dot>();
    Map* values = dot != nullptr ? widening_for(*dot, out, kernel) : nullptr;
    Block after;
    if (values != nullptr && count_mentions(original, values->target.name()) == 2) {
      const bool is_fp8 = kernel.strategy.has_fp8_weights && capacity_of(dot->lanes) <= kWidestValues;
      dot->left_type = dot->right_type = kernel.find(values->target.name())->dtype =
          is_fp8 ? DType::F8 : DType::F16;
      dot->instruction = find_instruction(Instruction::Unit::Warpgroup, dot->left_type);
      if (is_fp8) after.emplace_back(multiply_in_fp8(*dot, *values, kernel));
    }
    out.push_back(std::move(statement));
    append(out, after);
  });
}

}  // namespace attnc::cuda
