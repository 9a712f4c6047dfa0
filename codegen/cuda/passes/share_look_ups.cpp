#include <utility>

#include "attnc/codegen/cuda/passes/passes.h"

namespace attnc::cuda {

void share_look_ups(BlockKernel& kernel, const Program& program) {
  if (kernel.rows.lanes == 1) return;
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    auto* map = statement.as<Map>();
    const auto share = [&](const Expr& e) -> Expr {
      if (e.op() == Op::Axis) return e;
      const Exprs axes = e.free_axes();
      if (e.op() != Op::Read || e.type() == Type::Real || program.find(e.name()) == nullptr ||
          axes.size() != 1)
        return {};
      Expr tile = kernel.declare_in(Space::Registers, Layout::Spread, e.name() + "_values", axes,
                                    e.type() == Type::Int ? DType::I64 : DType::Bool, e.type());
      out.emplace_back(
          Map{{.target = tile, .value = e, .lanes = axes[0].same(kernel.row) ? Expr() : axes[0]}});
      return tile;
    };
    if (map != nullptr && kernel.in_registers(map->target) && map->target.operands().size() == 2 &&
        map->target.depends_on(kernel.row))
      map->value = rewrite(map->value, share);
    out.push_back(std::move(statement));
  });
}

}  // namespace attnc::cuda
