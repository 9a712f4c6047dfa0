#include <fmt/format.h>

#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/print/statements.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Whether the right operand's rows in memory run along the result's columns, as V's do.
bool is_transposed(const Dot& dot) { return dot.right().operands().back().same(dot.lanes); }

/// The first position of this thread's warp on an axis.
std::string warp_origin(Emitter& emitter, const Spread& spread, const Expr& axis) {
  if (spread.warps == 1) return "0";
  return emitter.printer.print(spread.origin / spread.span() *
                               (spread.is_parted ? spread.part(axis) : spread.span()));
}

/// The right operand is nibbles times their scales.
void emit_nibble_dot(Emitter& emitter, const Dot& dot) {
  const BlockKernel& kernel = emitter.kernel;
  ThreadPrinter& printer = emitter.printer;
  const Expr& bytes = dot.right()[0][0];
  emitter.out.line(
      "nibble_dot<{}, {}, {}, {}>({}, {}, {}, {}, {}, {});", to_string(dot.instruction->operand),
      bytes.operands().back().depends_on(dot.lanes), capacity_of(dot.over[0]), kernel.rows.granule(),
      c_name(dot.target.name()), printer.tile(dot.left()), printer.tile(bytes), printer.tile(dot.right()[1]),
      warp_origin(emitter, kernel.rows, kernel.row), warp_origin(emitter, kernel.columns, dot.lanes));
}

void emit_warp_dot(Emitter& emitter, const Dot& dot) {
  const BlockKernel& kernel = emitter.kernel;
  ThreadPrinter& printer = emitter.printer;
  std::string left = kernel.is_shared(dot.left()) ? printer.tile(dot.left()) : c_name(dot.left().name());
  std::string right = printer.tile(dot.right());
  if (size_of(kernel.tile_of(dot.right()).dtype) == 1) {
    right = fmt::format("as_halves({})", right);
    if (!is_transposed(dot)) left = fmt::format("by_fours({})", left);
  }
  emitter.out.line("warp_dot<{}, {}, {}, {}, {}>({}, {}, {}, {}, {});", dot.initial.defined(),
                   is_transposed(dot), capacity_of(dot.over[0]), kernel.rows.granule(),
                   kernel.columns.granule(), c_name(dot.target.name()), left, right,
                   warp_origin(emitter, kernel.rows, kernel.row),
                   warp_origin(emitter, kernel.columns, dot.lanes));
}

void emit_warpgroup_dot(Emitter& emitter, const Dot& dot) {
  const BlockKernel& kernel = emitter.kernel;
  ThreadPrinter& printer = emitter.printer;
  Writer& out = emitter.out;
  const Instruction& instruction = *dot.instruction;
  const std::string result = c_name(dot.target.name());
  const std::string depth = printer.print(dot.over[0]);
  const std::string& strip = emitter.row_slot;
  const Expr& left = dot.left();
  const bool is_shared = kernel.is_shared(left);
  // The warpgroups go to the rows first, as the warps do.
  const int64_t down = kernel.rows.warps / kWarpgroupWarps;
  const int64_t width = kernel.columns.part(dot.lanes);
  const bool is_parted = kernel.columns.is_parted;
  const std::string group = is_parted ? emitter.names.fresh("own_group") : "warpgroup()";
  if (is_parted) out.line("const unsigned {} = warpgroup();", group);
  const std::string row_group = is_parted ? fmt::format("{} % {}", group, down) : group;
  const std::string column = is_parted ? fmt::format("{} / {} * {}", group, down, width) : "0";
  const std::string first =
      is_shared ? fmt::format("{}.descriptor({} * {} + {} * {}, {})", printer.tile(left), row_group,
                              instruction.rows, strip, kernel.rows.granule(), depth)
                : fmt::format("{}[{}][{} / {}]", c_name(left.name()), strip, depth, instruction.depth);
  const std::string second = fmt::format("{}.descriptor({})", printer.tile(dot.right()),
                                         is_transposed(dot) ? depth + ", " + column : column + ", " + depth);

  out.line("begin_{}dot({}{});", dot.initial.defined() ? "" : "fresh_", result,
           is_shared ? "" : ", " + c_name(left.name()));
  out.open("UNROLL for (int {0} = 0; {0} < {1}; {0} += {2})", depth, capacity_of(dot.over[0]),
           instruction.depth);
  out.open("UNROLL for (int {0} = 0; {0} < {1}; ++{0})", strip,
           capacity_of(kernel.row) / kernel.rows.granule());
  out.line("Wgmma{}_{}<false, {}>::multiply({}, {}, {}, {}, {});", width, to_string(instruction.operand),
           is_transposed(dot), result, strip, first, second, dot.initial.defined() ? "true" : depth + " > 0");
  out.close(2);
  out.line("commit_dot();");
}

/// Where this warpgroup's square starts, along each axis of a tile.
std::pair<std::string, std::string> corner_of_square(const Expr& tile, const BlockKernel& kernel) {
  const int64_t across = capacity_of(tile[1]) / kSquare;
  return {fmt::format("warpgroup() / {} * {}", across, square_length(tile, kernel)),
          fmt::format("warpgroup() % {} * {}", across, kSquare)};
}

/// The operands change places, so that the result's last axis runs down the rows of the instruction's.
void emit_square_dot(Emitter& emitter, const Dot& dot) {
  ThreadPrinter& printer = emitter.printer;
  Writer& out = emitter.out;
  const std::string result = c_name(dot.target.name());
  const auto [row, column] = corner_of_square(dot.target, emitter.kernel);
  out.line("begin_fresh_dot({});", result);
  out.open("UNROLL for (int {0} = 0; {0} < {1}; {0} += {2})", printer.print(dot.over[0]),
           capacity_of(dot.over[0]), dot.instruction->depth);
  out.line(
      "Wgmma{0}_{1}<true, true>::multiply({2}, 0, {3}.descriptor({7}, {4}), {5}.descriptor({7}, {6}), {7} > "
      "0);",
      square_length(dot.target, emitter.kernel), to_string(dot.instruction->operand), result,
      printer.tile(dot.right()), column, printer.tile(dot.left()), row, printer.print(dot.over[0]));
  out.close();
  out.line("commit_dot();");
}

}  // namespace

int64_t square_length(const Expr& tile, const BlockKernel& kernel) {
  const Exprs& axes = kernel.tile_of(tile).axes();
  return capacity_of(axes[0]) * capacity_of(axes[1]) * kWarpgroupWarps / (kSquare * kernel.warps);
}

void emit_square_stores(Emitter& emitter, const Map& map) {
  const auto [row, column] = corner_of_square(map.value, emitter.kernel);
  emitter.out.line("store_squares({}, {}, {}, {});", c_name(map.value.name()),
                   emitter.printer.tile(map.target), row, column);
}

void emit_fragments(Emitter& emitter, const Map& map) {
  const BlockKernel& kernel = emitter.kernel;
  const std::string fragments = c_name(map.target.name());
  if (!kernel.is_shared(map.value))
    return emitter.out.line("to_{}fragments({}, {});",
                            size_of(kernel.tile_of(map.target).dtype) == 1 ? "byte_" : "",
                            c_name(map.value.name()), fragments);
  emitter.out.line("load_fragments<{}>({}, {}, {});", kernel.rows.granule(), emitter.printer.tile(map.value),
                   warp_origin(emitter, kernel.rows, kernel.row), fragments);
}

bool stores_fragments(const Map& map, const BlockKernel& kernel) {
  if (!kernel.has_warpgroup_dots || kernel.columns.warps > 1 || !kernel.is_shared(map.target) ||
      !kernel.in_registers(map.value))
    return false;
  const Tile& from = kernel.tile_of(map.value);
  const Tile& to = kernel.tile_of(map.target);
  const Exprs axes = {kernel.row, map.lanes};
  const auto spans = [&](const Tile& tile, const Expr& access) {
    return std::ranges::equal(tile.axes(), axes, SameExpr()) &&
           std::ranges::equal(access.operands(), axes, SameExpr());
  };
  return map.lanes.defined() && from.layout == Layout::Spread && size_of(to.dtype) == 2 &&
         spans(from, map.value) && spans(to, map.target);
}

void emit_fragment_stores(Emitter& emitter, const Map& map) {
  const BlockKernel& kernel = emitter.kernel;
  emitter.out.line("store_fragments<{}>({}, {}, {});", kernel.rows.granule(), c_name(map.value.name()),
                   emitter.printer.tile(map.target), warp_origin(emitter, kernel.rows, kernel.row));
}

void emit_dot(Emitter& emitter, const Dot& dot) {
  if (dot.right().op() == Op::Mul) return emit_nibble_dot(emitter, dot);
  if (emitter.kernel.tile_of(dot.target).layout == Layout::Squares) return emit_square_dot(emitter, dot);
  dot.instruction->unit == Instruction::Unit::Warpgroup ? emit_warpgroup_dot(emitter, dot)
                                                        : emit_warp_dot(emitter, dot);
}

}  // namespace attnc::cuda
