#include "attnc/codegen/stage.h"

#include <algorithm>

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

bool Recurrence::carries(std::string_view name) const {
  return std::ranges::count(states, name, &Carried::name) > 0;
}

bool Recurrence::reads_state(const Expr& e) const {
  return any_node(e, [&](const Expr& part) { return part.op() == Op::Read && carries(part.name()); });
}

std::vector<Store> Recurrence::definitions() const {
  std::vector<Store> all;
  for (const Carried& state : states) all.push_back(state.update);
  for (const Local& local : locals) all.push_back(local.store);
  return all;
}

Exprs Recurrence::axes() const {
  Exprs all;
  for (const Carried& state : states) all = unite(all, state.update.target.operands());
  return subtract(all, {time()});
}

Exprs Stage::reductions() const {
  if (scan) return {};
  Exprs found;
  for (const Store& store : stores) found = unite(found, streamed_reductions(store.value));
  Exprs softmaxes = found;
  std::erase_if(softmaxes, [](const Expr& e) { return e.op() != Op::Softmax; });
  return unite(softmaxes, found);
}

Expr Stage::row_count() const {
  Exprs extents;
  for (const Expr& axis : rows) extents.push_back(axis.extent());
  return simplify(product_of(extents, Type::Int));
}

int64_t Stage::row_multiple() const {
  int64_t multiple = 1;
  for (const Expr& axis : rows)
    multiple *= axis.extent().is_const() ? std::max<int64_t>(axis.extent().integer(), 1) : 1;
  return multiple;
}

int64_t Stage::rows_per_position() const {
  int64_t count = 1;
  for (size_t n = 1; n < rows.size(); ++n) count *= std::max<int64_t>(rows[n].extent().integer(), 1);
  return count;
}

Exprs Stage::scores() const {
  Exprs found;
  for (const Expr& e : reductions()) {
    const Exprs nested =
        collect(Reduction::of(e).value, [](const Expr& part) { return is_reduction(part.op()); });
    found = unite(found, e.op() == Op::Softmax ? Exprs{e} : nested);
  }
  return found;
}

Expr Stage::mask() const {
  const Exprs streamed = reductions();
  Exprs terms = streamed.empty() ? Exprs{} : flatten(Reduction::of(streamed[0]).where, Op::And);
  for (const Expr& e : streamed) terms = intersect(terms, flatten(Reduction::of(e).where, Op::And));
  return all_of(terms);
}

Exprs Stage::outer_axes() const {
  return subtract(stores[0].target.free_axes(), unite(columns, {tiled_column}));
}

bool Stage::reads_from(const Stage& writer) const {
  const auto is_written = [&](const Expr& e) {
    const auto is_it = [&](const auto& store) { return store.target.name() == e.name(); };
    return e.op() == Op::Read &&
           (std::ranges::any_of(writer.stores, is_it) || std::ranges::any_of(writer.side_sums, is_it));
  };
  const auto state_reads = [&](const Carried& state) {
    return any_node(state.update.value + state.initial, is_written);
  };
  const auto local_reads = [&](const Local& local) { return any_node(local.store.value, is_written); };
  if (scan &&
      (std::ranges::any_of(scan->states, state_reads) || std::ranges::any_of(scan->locals, local_reads)))
    return true;
  return std::ranges::any_of(stores, [&](const Store& store) {
    return any_node(store.value, is_written) || any_node(store.target, is_written);
  });
}

}  // namespace attnc
