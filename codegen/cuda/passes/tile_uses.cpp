#include <algorithm>
#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"

namespace attnc::cuda {

const Map* private_definition(const Expr& tile, std::optional<DType> operand_type, const Block& body) {
  const Map* definition = nullptr;
  int writes = 0;
  bool is_private = true;
  walk(body, [&](const Statement& statement) {
    if (!statement.is<Assign>()) return;
    if (statement.assign()->target.name() == tile.name()) {
      definition = statement.as<Map>();
      ++writes;
    }
    const bool is_dot = statement.is<Dot>() && statement.as<Dot>()->left_type == operand_type;
    is_private = is_private && (is_dot || !reads_of(statement).contains(tile.name()));
  });
  return is_private && writes == 1 ? definition : nullptr;
}

int count_mentions(const Block& block, const std::string& tile) {
  int count = 0;
  walk(block, [&](const Statement& statement) {
    const auto reads_it = [&](const Expr& e) { return names_in(e).contains(tile); };
    count += std::ranges::any_of(statement.expressions(), reads_it) ? 1 : 0;
  });
  return count;
}

bool is_cleared(const Expr& tile, const Block& before) {
  const auto writer = std::find_if(before.rbegin(), before.rend(), [&](const Statement& statement) {
    return writes_of(statement).contains(tile.name());
  });
  return writer != before.rend() && writer->is<Map>() && writer->as<Map>()->value.is(0);
}

void remove_tiles(BlockKernel& kernel, const NameSet& tiles) {
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    if (!overlap(writes_of(statement), tiles)) out.push_back(std::move(statement));
  });
  std::erase_if(kernel.tiles, [&](const Tile& tile) { return tiles.contains(tile.name()); });
}

bool is_start_of(const Expr& value, const Expr& columns, const Map& map, const BlockKernel& kernel) {
  const Expr& wider = map.lanes;
  return wider.defined() && columns.extent().is_const() && wider.extent().is_const() &&
         columns.extent().integer() <= wider.extent().integer() &&
         capacity_of(columns) == columns.extent().integer() &&
         capacity_of(columns) % std::max(kernel.columns.granule(), kFragment) == 0 &&
         !map.value.depends_on(columns) && substitute(value, {{columns, wider}}).same(map.value);
}

}  // namespace attnc::cuda
