#include <algorithm>
#include <bit>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/error.h"

namespace attnc::cuda {
namespace {

bool has_axes(const Expr& e, const Exprs& axes) {
  const Exprs own = e.free_axes();
  return own.size() == axes.size() && subtract(own, axes).empty();
}

/// Whether a dot is (row, k) times (k, n), with or without the row.
bool is_matrix_product(const Dot& dot, const BlockKernel& kernel, const Program& program) {
  const Exprs columns = subtract(dot.target.operands(), {kernel.row});
  const Expr& over = dot.over[0];
  const Expr& right = dot.right().op() == Op::ToReal ? dot.right()[0] : dot.right();
  const Buffer* buffer = program.find(right.name());
  const bool holds_numbers = buffer == nullptr || is_float(buffer->dtype) || buffer->dtype == DType::I8;
  return columns.size() == 1 && !over.same(kernel.row) && holds_numbers &&
         has_axes(right, {over, columns[0]}) &&
         has_axes(dot.left(), unite(subtract(dot.target.operands(), columns), {over}));
}

bool is_in_squares(const Expr& e, const BlockKernel& kernel) {
  return kernel.is_tile(e) && kernel.tile_of(e).layout == Layout::Squares;
}

/// A side sum runs over the rows of all the warps, so its result cannot lie as the others do. Each warpgroup
/// takes one square of it.
void check_squares(const Statement& statement, const BlockKernel& kernel) {
  const Exprs& axes = statement.assign()->target.operands();
  const auto* dot = statement.as<Dot>();
  // A square may also be half as long along the stream.
  const auto has_squares = [&](int64_t length) {
    return capacity_of(axes[0]) % length == 0 && capacity_of(axes[1]) % kSquare == 0 &&
           capacity_of(axes[0]) * capacity_of(axes[1]) * kWarpgroupWarps == length * kSquare * kernel.warps;
  };
  if (!kernel.strategy.has_roles || dot == nullptr || dot->instruction == nullptr ||
      !dot->instruction->transposes || axes.size() != 2 ||
      !(has_squares(kSquare) || has_squares(kSquare / 2))) {
    refuse("'{}' cannot take one sweep with these tiles; use 'passes=2'", kernel.name);
  }
}

void choose_lanes(Statement& statement, const BlockKernel& kernel, const Program& program) {
  if (const auto* dot = statement.as<Dot>();
      dot != nullptr && !is_in_squares(dot->target, kernel) && !is_matrix_product(*dot, kernel, program))
    statement = Reduce(dot->as_sum());
  Exprs axes = subtract(statement.assign()->target.free_axes(), {kernel.row});
  if (axes.empty()) axes = subtract(statement.axes(), {kernel.row});
  statement.assign()->lanes = axes.empty() ? Expr() : axes.back();
}

void share_misfits(const Statement& statement, BlockKernel& kernel) {
  const Assign& assign = *statement.assign();
  Exprs used = {assign.target};
  if (const auto* reduction = statement.as<Reduce>(); reduction != nullptr && reduction->initial.defined())
    used.push_back(reduction->initial);
  // stage_operands() sees to a dot's operands.
  if (!statement.is<Dot>()) used.push_back(assign.value);
  for (const Expr& root : used) {
    for (const Expr& tile : collect(root, [&](const Expr& e) { return kernel.is_tile(e); })) {
      const bool is_as_declared =
          std::ranges::equal(tile.operands(), kernel.tile_of(tile).axes(), &Expr::same);
      if (is_in_squares(tile, kernel)) continue;
      if (!is_as_declared || !subtract(tile.operands(), {kernel.row, assign.lanes}).empty())
        kernel.move_to_shared(tile, kernel.real);
    }
  }
}

int64_t warps_for(int64_t positions, int64_t span, int64_t warps) {
  return std::min(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>((positions + span - 1) / span))),
                  warps);
}

/// Whether warpgroups can run all the narrow dots. Those that share a strip of rows each take one part of a
/// result's columns. If the right operand lies along those columns, a part must be whole panels of it.
bool suits_warpgroups(const BlockKernel& kernel, const Program& program) {
  constexpr int64_t kPanelColumns = 64;
  bool suits = kernel.arch.has_warpgroups() && kernel.rows.warps >= kWarpgroupWarps;
  for_each<Dot>(kernel.body, [&](const Dot& dot) {
    if (!dot.is_narrow() || is_in_squares(dot.target, kernel)) return;
    const int64_t width = kernel.columns.part(dot.lanes);
    suits = suits && width <= kWarpgroupColumns &&
            (kernel.columns.warps == 1 || width % kPanelColumns == 0 ||
             contiguous_axis(dot.right(), program).same(dot.over[0]));
  });
  return suits;
}

}  // namespace

void place_tiles(BlockKernel& kernel, const Program& program) {
  for (Tile& tile : kernel.tiles) tile = {tile.element, tile.dtype, Space::Registers, Layout::Spread};
  for_each<Copy>(kernel.body,
                 [&](const Copy& copy) { kernel.find(copy.value.name())->layout = Layout::Squares; });
  walk(kernel.body, [&](Statement& statement) {
    if (!statement.is<Assign>()) return;
    choose_lanes(statement, kernel, program);
    share_misfits(statement, kernel);
  });
  bool has_dots = false;
  bool has_narrow_dots = false;
  for_each<Dot>(kernel.body, [&](Dot& dot) {
    if (is_in_squares(dot.target, kernel)) return;
    if (!dot.target.depends_on(kernel.row) || kernel.is_shared(dot.target))
      dot.left_type = dot.right_type = std::nullopt;
    has_dots = true;
    has_narrow_dots = has_narrow_dots || dot.is_narrow();
  });

  const int64_t rows = capacity_of(kernel.row);
  if (has_narrow_dots || (kernel.lanes == Lanes::Rows && rows > 1)) {
    // As a matrix instruction leaves its result. Two such results side by side are its next left operand.
    kernel.rows = {.lanes = 8,
                   .repeats = 2,
                   .warps = warps_for(rows, kFragment, kernel.warps),
                   .origin = kernel.rows.origin};
    kernel.columns = {.lanes = 4, .run = 2, .repeats = 2, .origin = kernel.columns.origin};
  } else {
    // The few rows of a dot stay in one thread, which then loads each element of the right operand once.
    kernel.rows.warps = has_dots ? 1 : warps_for(rows, 1, kernel.warps);
    kernel.columns.lanes = kWarpLanes;
  }
  kernel.columns.warps = kernel.warps / kernel.rows.warps;
  kernel.has_warpgroup_dots = has_narrow_dots && suits_warpgroups(kernel, program);
  kernel.columns.is_parted = kernel.has_warpgroup_dots && kernel.columns.warps > 1;
  const auto unit = kernel.has_warpgroup_dots ? Instruction::Unit::Warpgroup : Instruction::Unit::Warp;
  for_each<Dot>(kernel.body, [&](Dot& dot) { dot.instruction = find_instruction(unit, dot.right_type); });
  // A block has room for four warpgroups of consumers beside the producer's.
  kernel.strategy.has_roles &=
      kernel.has_warpgroup_dots && !kernel.columns.is_parted && kernel.warps <= 4 * kWarpgroupWarps;
  walk(kernel.body, [&](const Statement& statement) {
    if (statement.is<Assign>() && is_in_squares(statement.assign()->target, kernel))
      check_squares(statement, kernel);
  });
}

}  // namespace attnc::cuda
