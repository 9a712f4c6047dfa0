#include "attnc/codegen/cuda/block.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/print.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/print.h"

namespace attnc::cuda {

Expr Spread::first(const Expr& axis) const {
  return is_parted ? origin + origin / span() * (part(axis) - span()) : origin;
}

Expr Spread::offset(const Expr& slot) const {
  const Expr turn = slot / run;
  const Expr within = warps == 1 || is_parted
                          ? turn * (lanes * run)
                          : slot / (run * repeats) * granule() + turn % repeats * (lanes * run);
  return simplify(within + slot % run);
}

Ring* BlockKernel::ring_of(std::string_view tile) {
  const auto found = std::ranges::find_if(rings, [&](const Ring& ring) { return ring.tiles.contains(tile); });
  return found == rings.end() ? nullptr : &*found;
}

const Ring* BlockKernel::ring_of(std::string_view tile) const {
  return const_cast<BlockKernel*>(this)->ring_of(tile);
}

Expr BlockKernel::shared_row(const Expr& access) const {
  const Exprs& axes = tile_of(access).axes();
  const size_t first = access.operands().size() - axes.size();
  Expr flat = 0;
  for (size_t n = 0; n + 1 < axes.size(); ++n) flat = flat * capacity_of(axes[n]) + access[first + n];
  return simplify(flat);
}

Expr BlockKernel::declare_in(Space space, Layout layout, const std::string& hint, const Exprs& axes,
                             DType dtype, Type type) {
  const Expr element = declare(hint, axes, type);
  return (tiles.back() = {element, dtype, space, layout}).element;
}

Expr BlockKernel::declare_shared(const std::string& hint, const Exprs& axes, DType dtype, Type type) {
  return declare_in(Space::Shared, Layout::Swizzled, hint, axes, dtype, type);
}

Expr BlockKernel::declare_variable(const std::string& hint, DType dtype) {
  return declare_in(Space::Registers, Layout::Spread, hint, {}, dtype, Type::Int);
}

void BlockKernel::move_to_shared(const Expr& tile, DType dtype) {
  Tile& own = *find(tile.name());
  own = {own.element, dtype, Space::Shared, Layout::Swizzled};
}

const Spread* BlockKernel::spread_of(const Expr& axis, const Assign& assign) const {
  return axis.same(row) ? &rows : axis.same(assign.lanes) ? &columns : nullptr;
}

bool BlockKernel::is_flat(const Statement& statement) const {
  if (!statement.is<Map>()) return statement.is<Copy>() && !in_registers(statement.assign()->target);
  const auto is_spread = [&](const Expr& e) { return in_registers(e) && !e.operands().empty(); };
  return !in_registers(statement.assign()->target) && !any_node(statement.assign()->value, is_spread);
}

BlockKernel block_of(const TileKernel& kernel, const Arch& arch) {
  BlockKernel block{kernel, arch};
  block.thread = kernel.lane.defined() ? kernel.lane : natural(block.names.fresh("thread"));
  block.block = natural(block.names.fresh("block_index"));
  block.rows.origin = natural(block.names.fresh("thread_row"));
  block.columns.origin = natural(block.names.fresh("thread_column"));
  return block;
}

NameSet scalars_of(const BlockKernel& kernel) {
  NameSet names = {kernel.thread.name(), kernel.block.name(), kernel.rows.origin.name(),
                   kernel.columns.origin.name()};
  for (const Ring& ring : kernel.rings) names.insert(ring.name);
  return names;
}

bool is_async(const Statement& statement) {
  return statement.is<Copy>() && statement.as<Copy>()->engine == Copy::Engine::Async;
}

int64_t rows_of(const Tile& tile) {
  int64_t rows = 1;
  for (const Expr& axis : tile.axes()) rows *= capacity_of(axis);
  return rows / capacity_of(tile.axes().back());
}

int64_t bytes_of(const Tile& tile) {
  return rows_of(tile) *
         round_up(capacity_of(tile.axes().back()) * static_cast<int64_t>(size_of(tile.dtype)), kChunkBytes);
}

std::string to_string(const BlockKernel& kernel) {
  std::string details;
  if (kernel.blocks.defined()) details += fmt::format("  blocks {}\n", to_string(kernel.blocks));
  for (const auto& [side, spread] : {std::pair("rows", kernel.rows), std::pair("columns", kernel.columns)}) {
    if (spread.granule() == 1) continue;
    details += fmt::format("  {} over {} warps of {} lanes, in runs of {}, {} times a turn{}\n", side,
                           spread.warps, spread.lanes, spread.run, spread.repeats,
                           spread.is_parted ? ", in one part for each warp" : "");
  }
  for (const Ring& ring : kernel.rings) {
    details += fmt::format("  ring {}: {} buffers of {}, from {} warps to {}{}\n", ring.name, ring.buffers,
                           fmt::join(ring.tiles, " and "), ring.writers, ring.readers,
                           ring.needs_fence ? ", fenced" : "");
  }
  for (const TensorMap& map : kernel.tensor_maps) {
    details += fmt::format("  map {}: {}[{}] from {}, strides ({}), boxes of ({}), swizzle {}\n", map.name,
                           map.buffer, to_string(map.extents), to_string(map.origin), to_string(map.strides),
                           fmt::join(map.box, ", "), map.swizzle_bytes);
  }
  return to_string(kernel, details);
}

}  // namespace attnc::cuda
