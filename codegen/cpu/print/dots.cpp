#include <algorithm>
#include <bit>
#include <utility>

#include "attnc/codegen/cpu/print/lookahead.h"
#include "attnc/codegen/cpu/print/loops.h"
#include "attnc/codegen/plan.h"
#include "attnc/dsl/ops.h"

namespace attnc::cpu {
namespace {

/// An axis of the result that `operand` does not vary along, so that one load of it serves a block of them.
Expr reuse_axis(const Dot& dot, const Expr& operand, const Expr& taken) {
  const Exprs axes = subtract(dot.target.operands(), unite(operand.free_axes(), {taken}));
  return axes.empty() ? Expr() : axes.back();
}

/// How many rows of a few-rows kernel go into a block: a number that divides their count, where there is one.
int few_rows_block(const Loops& loops, const Expr& axis) {
  if (!axis.defined()) return 1;
  if (loops.kernel.register_rows) return static_cast<int>(*loops.kernel.register_rows);
  const int64_t multiple = divisor_of_count(loops, axis);
  int rows = loops.isa.registers / 4;
  while (multiple % rows != 0) --rows;
  return rows == 1 && multiple > 1 ? 4 : rows;
}

/// How many broadcasts go into a block beside so many vectors of rows. Eight sums would only just hide the
/// latency of a multiply-add.
int broadcasts_beside(int vectors, const Isa& isa) {
  if (vectors <= isa.registers / 16) return 8;
  return vectors == 2 ? 6 : 4;
}

size_t open_batch(const Loops& loops, const Dot& dot, const Exprs& blocked) {
  const Exprs batch = subtract(dot.target.operands(), blocked);
  for (const Expr& axis : batch) loops.open(axis);
  return batch.size();
}

/// Prefetches once for each position of `spread`, in the first block of `repeated` only.
void emit_prefetches(const Loops& loops, const std::vector<Prefetch>& prefetches, const Side& spread,
                     const Side& repeated) {
  if (prefetches.empty()) return;
  const size_t depth = repeated.open_first_block();
  spread.open_reads();
  for (const auto& [first, count] : prefetches)
    loops.out.line("prefetch<{}>({});", count, loops.printer().address(first));
  loops.out.close(depth + 1);
}

int64_t batch_size(const Dot& dot, const Exprs& blocked) {
  return positions_of(subtract(dot.target.operands(), blocked));
}

void emit_outer_product(const Loops& loops, const Dot& dot) {
  Writer& out = loops.out;
  Names names = loops.names;
  const bool rows_in_lanes = dot.left().depends_on(dot.lanes);
  const Expr& loaded = dot.value[rows_in_lanes ? 0 : 1];
  const Expr& broadcast = dot.value[rows_in_lanes ? 1 : 0];
  const Expr reused = reuse_axis(dot, loaded, dot.lanes);

  // The sums and one side's operands must fit the registers.
  const bool is_tall = reused.defined() && capacity_of(reused) > kFewRows && !loops.kernel.register_rows;
  const int few = is_tall ? 6 : few_rows_block(loops, reused);
  const int64_t most_vectors =
      loops.kernel.register_vectors.value_or(std::clamp((loops.isa.registers - 1) / (few + 1), 1, 8));
  const int vector_count =
      rows_in_lanes ? loops.row_vectors() : loops.vectors_along(dot.lanes, static_cast<int>(most_vectors));
  const Side vectors(loops, dot.lanes, vector_count, loops.width, "across", names);
  const int64_t broadcasts = loops.kernel.register_rows.value_or(broadcasts_beside(vector_count, loops.isa));
  const Side scalars(loops, reused, rows_in_lanes ? static_cast<int>(broadcasts) : few, 1, "down", names);
  VectorPrinter printer = loops.printer(dot.lanes);
  const std::optional<std::string> shrunk = printer.shrunk(loaded);

  Dot paced = dot;
  std::vector<Prefetch> by_block;
  for (const Prefetch& prefetch : std::exchange(paced.prefetches, {})) {
    const bool follows_blocks = rows_in_lanes || (reused.defined() && prefetch.first.depends_on(reused));
    (follows_blocks ? by_block : paced.prefetches).push_back(prefetch);
  }
  std::optional<Lookahead> ahead;
  if (!paced.prefetches.empty())
    ahead.emplace(loops, paced, scalars, batch_size(dot, {dot.lanes, reused}) * vectors.blocks(), 1, names);
  size_t depth = open_batch(loops, dot, {dot.lanes, reused}) + (ahead ? 1 : 0);
  depth += vectors.open_blocks();
  depth += ahead ? ahead->open_rows() : scalars.open_blocks();
  emit_prefetches(loops, by_block, scalars, vectors);
  out.line("vreal sums[{}][{}] = {{}};", scalars.size(), vectors.size());
  const auto turn = [&] {
    out.line("vreal vectors[{}];", vectors.size());
    vectors.open_reads();
    out.line("vectors[across] = {};", shrunk ? *shrunk : printer.vector(loaded));
    out.close();
    scalars.open_reads();
    out.line("const vreal factor = {};", printer.vector(broadcast));
    out.line("UNROLL for (i64 across = 0; across < {}; ++across) {};", vectors.size(),
             dot.instruction != nullptr ? "add_pair_products(sums[down][across], factor, vectors[across])"
                                        : "sums[down][across] += factor * vectors[across]");
    if (ahead) out.line("UNROLL for (vreal& totals : sums[down]) settle(totals);");
    out.close();
  };
  if (ahead) {
    ahead->take_turns(turn);
  } else {
    loops.open(dot.over[0]);
    turn();
    out.close();
  }
  scalars.open_writes();
  vectors.open_writes();
  printer.store(
      dot.target,
      fmt::format("{}sums[down][across]{}", dot.initial.defined() ? printer.vector(dot.initial) + " + " : "",
                  shrunk ? " * 256" : ""),
      out);
  out.close(depth + 2);
}

void emit_inner_product(const Loops& loops, const Dot& dot) {
  Writer& out = loops.out;
  Names names = loops.names;
  const Expr& column = dot.target.operands().back();
  const Expr reused = reuse_axis(dot, dot.right(), column);

  // A block has at most one sum for each lane, so one tree of shuffles finishes them all.
  const Side rows(loops, reused, std::min(few_rows_block(loops, reused), loops.width), 1, "down", names);
  const auto column_count =
      static_cast<int>(std::bit_floor(static_cast<unsigned>(std::min(loops.width / rows.size(), 8))));
  const Side columns(loops, column, column_count, 1, "across", names);
  VectorPrinter printer = loops.printer(dot.lanes);
  const std::optional<std::string> shrunk = printer.shrunk(dot.right());

  const Lookahead ahead(loops, dot, rows, batch_size(dot, {column, reused}) * columns.blocks(), loops.width,
                        names);
  // A task's heads alternate in memory, so they go inside its keys.
  size_t depth = columns.open_blocks() + 1;
  depth += open_batch(loops, dot, {column, reused});
  depth += ahead.open_rows();
  out.line("vreal sums[kLanes] = {{}};");
  ahead.take_turns([&] {
    out.line("vreal vectors[{}];", columns.size());
    columns.open_reads();
    out.line("vectors[across] = {};", shrunk ? *shrunk : printer.zero_padded(dot.right()));
    out.close();
    rows.open_reads();
    out.line("const vreal factor = {};", printer.zero_padded(dot.left()));
    out.line(
        "UNROLL for (i64 across = 0; across < {0}; ++across) sums[down * {0} + across] += factor * "
        "vectors[across];",
        columns.size());
    out.close();
  });
  out.line("const vreal totals = sum_each(sums){};", shrunk ? " * 256" : "");
  rows.open_writes();
  out.line("const i64 {} = {};", c_name(column.name()), columns.first());
  out.line("__builtin_memcpy({0}, (const real*)&totals + down * {1}, {1} * sizeof(real));",
           printer.address(dot.target), columns.size());
  out.close(depth + 1);
}

}  // namespace

void emit_dot(const Loops& loops, const Dot& dot) {
  if (dot.lanes.same(dot.over[0])) return emit_inner_product(loops, dot);
  emit_outer_product(loops, dot);
}

}  // namespace attnc::cpu
