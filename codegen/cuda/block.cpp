#include "attnc/codegen/cuda/block.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {

Expr Spread::offset(const Expr& slot) const {
  const Expr turn = slot / run;
  const Expr within =
      warps == 1 ? turn * (lanes * run) : slot / (run * repeats) * granule() + turn % repeats * (lanes * run);
  return simplify(within + slot % run);
}

const Expr& BlockKernel::declared(const Expr& tile) const {
  return *std::ranges::find(tiles, tile.name(), &Expr::name);
}

Expr BlockKernel::shared_row(const Expr& access) const {
  const Exprs& axes = declared(access).operands();
  const size_t first = access.operands().size() - axes.size();
  Expr flat = 0;
  for (size_t n = 0; n + 1 < axes.size(); ++n) flat = flat * capacity_of(axes[n]) + access[first + n];
  return simplify(flat);
}

Expr BlockKernel::declare_shared(const std::string& hint, const Exprs& axes, DType dtype, Type type) {
  Expr tile = declare(hint, axes, type);
  shared[tile.name()] = {dtype};
  return tile;
}

const Spread* BlockKernel::spread_of(const Expr& axis, const Assign& assign) const {
  return axis.same(row) ? &rows : axis.same(assign.lanes) ? &columns : nullptr;
}

bool BlockKernel::is_flat(const Assign& assign) const {
  const auto is_spread = [&](const Expr& e) { return in_registers(e) && !e.operands().empty(); };
  return assign.kind == Assign::Kind::Map && assign.target.op() != Op::Symbol &&
         !in_registers(assign.target) && !any_node(assign.value, is_spread);
}

bool BlockKernel::is_copy(const Assign& assign, const Program& program) const {
  const bool is_access = assign.value.op() == Op::Read || assign.value.op() == Op::Load;
  const Buffer* source = is_access ? program.find(assign.value.name()) : nullptr;
  return source != nullptr && is_flat(assign) && is_shared(assign.target) &&
         shared.at(assign.target.name()).dtype == source->dtype;
}

bool BlockKernel::is_async(const Assign& assign, const Program& program) const {
  return has_async_copies && is_copy(assign, program) &&
         (assign.run > 1 || size_of(shared.at(assign.target.name()).dtype) == 4);
}

void for_assigns(Block& block, const std::function<void(Assign&)>& each) {
  walk(block, [&](Statement& statement) {
    if (Assign* assign = statement.assign()) each(*assign);
  });
}

void expand_assigns(Block& block, const std::function<void(Assign, Block&)>& expand) {
  for (Statement& statement : std::exchange(block, {})) {
    if (Assign* assign = statement.assign()) {
      expand(std::move(*assign), block);
      continue;
    }
    if (Block* body = statement.body()) expand_assigns(*body, expand);
    block.push_back(std::move(statement));
  }
}

}  // namespace attnc::cuda
