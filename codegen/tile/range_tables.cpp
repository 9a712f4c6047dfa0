#include "attnc/codegen/tile/range_tables.h"

#include <algorithm>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/builder.h"
#include "attnc/codegen/tile/visibility.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

Exprs reads_of_mask(const Stage& stage) {
  Exprs reads =
      collect(stage.mask(), [](const Expr& e) { return e.op() == Op::Read || is_reduction(e.op()); });
  std::erase_if(reads, [](const Expr& e) { return e.op() != Op::Read; });
  return reads;
}

/// Whether a read has an element of its own for each position of `key`, and is the same along a tile's other
/// side.
bool runs_along(const Expr& element, const Expr& key, const Stage& stage) {
  const Exprs others = subtract(element.free_axes(), {key});
  const auto is_plain = [&](const Expr& axis) {
    return !contains(stage.rows, axis) && !axis.same(stage.stream.back()) &&
           !any_node(axis.extent(), [](const Expr& e) { return e.op() == Op::Axis || e.op() == Op::Read; });
  };
  // What is read through a quotient has few distinct elements in a step already.
  const Exprs uses = collect(element, [&](const Expr& e) { return e.same(key) || e.op() == Op::Div; });
  return element.type() != Type::Real && contains(uses, key) && std::ranges::all_of(others, is_plain) &&
         !any_node(element, [](const Expr& e) { return is_reduction(e.op()); });
}

Interval tabulate(const Expr& element, const Expr& key, TileKernel kernel, int64_t step, Program& program) {
  TileBuilder builder(kernel, program);
  kernel.row = builder.axis("row", 1, 1, TileBuilder::Rank::Row);
  Exprs axes = subtract(element.free_axes(), {key});
  axes.push_back(Axis("step", simplify(ceil_div(longest(key, program.algorithm), step))));
  Buffer table{program.names.fresh(kernel.names.fresh(element.name() + "_range")), Buffer::Role::Workspace,
               DType::I64};
  ExprMap<Expr> at;
  for (const Expr& axis : axes) {
    at[axis] =
        kernel.grid
            .emplace_back(GridAxis{natural(kernel.names.fresh(axis.name())), axis.extent(), axis.extent()})
            .index;
    table.shape.push_back(simplify(max(axis.extent(), 0)));
  }
  table.shape.emplace_back(2);
  program.buffers.push_back(table);
  const auto entry = [&](int64_t end) {
    Exprs indices = axes;
    indices.emplace_back(end);
    return Expr::make(Op::Read, Type::Int, indices, table.name);
  };

  const Expr first = at.at(axes.back()) * step;
  const Expr count = builder.let("count", clamp(substitute(key.extent(), at) - first, 0, step), true);
  const Expr along = builder.axis(key.name(), count, step, TileBuilder::Rank::Stream);
  at[key] = first + along;
  const Expr value = simplify(to_int(substitute(element, at)));
  for (const int64_t sign : {-1, 1}) {
    const Expr most = kernel.declare_constant("most", {}, Type::Int);
    builder.block().emplace_back(Reduce{{most, simplify(sign * value)}, Op::MaxOver, {along}});
    builder.assign(substitute(entry(sign < 0 ? 0 : 1), at), sign * most);
  }
  kernel.name = program.names.fresh("compute_" + table.name);
  program.kernels.push_back(std::move(kernel));
  const ExprMap<Expr> by_key = {{axes.back(), key / step}};
  return {substitute(entry(0), by_key), substitute(entry(1), by_key)};
}

}  // namespace

bool reads_for_each_key(const Stage& stage) {
  return std::ranges::any_of(reads_of_mask(stage),
                             [&](const Expr& read) { return runs_along(read, stage.stream.back(), stage); });
}

std::vector<Bracket> tabulate_ranges(const Stage& stage, size_t place, int64_t rows, int64_t step,
                                     Program& program) {
  // One tile of rows looks at each range once anyway. But only a table lets lanes test steps ahead, and start
  // their copies.
  const Expr row_count = stage.row_count();
  if (row_count.is_const() && row_count.integer() <= rows && !stage.strategy.searches_by_votes) return {};
  std::vector<std::pair<Expr, int64_t>> sides = {{stage.stream.back(), step}};
  if (stage.strategy.has_roles)
    sides.emplace_back(stage.rows[0], std::max<int64_t>(rows / stage.rows_per_position(), 1));
  std::vector<Bracket> brackets;
  for (const Expr& read : reads_of_mask(stage)) {
    const Expr element = without_broadcasts(read, program);
    for (const auto& [axis, length] : sides) {
      if (!runs_along(element, axis, stage) || !limits(axis.extent(), program.algorithm).high.defined())
        continue;
      const TileKernel kernel{.stage = place, .real = program.algorithm.real_type(), .names = program.names};
      brackets.push_back({read, tabulate(element, axis, kernel, length, program)});
    }
  }
  return brackets;
}

}  // namespace attnc
