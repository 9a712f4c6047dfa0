#include <algorithm>
#include <bit>

#include "attnc/codegen/cpu/print/loops.h"
#include "attnc/codegen/plan.h"
#include "attnc/dsl/ops.h"

namespace attnc::cpu {
namespace {

/// The largest number that is known to divide an axis's count.
int64_t divisor_of_count(const Loops& loops, const Expr& axis) {
  if (axis.extent().is_const()) return axis.extent().integer();
  return axis.same(loops.kernel.row) ? loops.kernel.row_multiple : 1;
}

/// One side of a register block: `size` positions of an axis, `step` apart. With no axis, it is one position.
class Side {
 public:
  Side(const Loops& loops, Expr axis, int size, int step, std::string index, Names& names)
      : loops_(loops),
        axis_(std::move(axis)),
        size_(axis_.defined() ? size : 1),
        step_(step),
        index_(std::move(index)) {
    if (axis_.defined()) first_ = c_name(names.fresh(axis_.name() + "_block"));
  }

  int size() const { return size_; }
  const std::string& first() const { return first_; }

  /// Opens the loop over blocks, and gives the number of braces that took.
  size_t open_blocks() const {
    if (axis_.defined()) loops_.open_blocks(axis_, first_, int64_t{size_} * step_);
    return axis_.defined() ? 1 : 0;
  }

  /// The same for a test that this is the first block.
  size_t open_first_block() const {
    if (axis_.defined()) loops_.out.open("if ({} == 0)", first_);
    return axis_.defined() ? 1 : 0;
  }

  /// Opens the unrolled loop over one block. Reads past the axis's end repeat its last position, and writes
  /// are skipped.
  void open_reads() const { open(true); }
  void open_writes() const {
    open(false);
    if (can_overrun())
      loops_.out.line("if ({} >= {}) break;", c_name(axis_.name()), loops_.scalar(axis_.extent()));
  }

 private:
  /// Vectors never do: tiles have room for whole blocks, and loads from tensors count their lanes.
  bool can_overrun() const { return step_ == 1 && size_ > 1 && divisor_of_count(loops_, axis_) % size_ != 0; }

  void open(bool clamped) const {
    loops_.out.open("UNROLL for (i64 {0} = 0; {0} < {1}; ++{0})", index_, size_);
    if (!axis_.defined()) return;
    std::string position = fmt::format("{} + {}{}", first_, index_, step_ == 1 ? "" : " * kLanes");
    if (clamped && can_overrun())
      position = fmt::format("min({}, {})", position, loops_.scalar(axis_.extent() - 1));
    loops_.out.line("const i64 {} = {};", c_name(axis_.name()), position);
  }

  const Loops& loops_;
  Expr axis_;
  int size_;
  int step_;
  std::string index_;
  std::string first_;
};

/// An axis of the result that `operand` does not vary along, so that one load of it serves a block of them.
Expr reuse_axis(const Dot& dot, const Expr& operand, const Expr& taken) {
  const Exprs axes = subtract(dot.target.operands(), unite(operand.free_axes(), {taken}));
  return axes.empty() ? Expr() : axes.back();
}

/// How many rows of a few-rows kernel go into a block: a number that divides their count, where there is one.
int few_rows_block(const Loops& loops, const Expr& axis) {
  if (!axis.defined()) return 1;
  const int64_t multiple = divisor_of_count(loops, axis);
  int rows = loops.isa.registers / 4;
  while (multiple % rows != 0) --rows;
  return rows == 1 && multiple > 1 ? 4 : rows;
}

size_t open_batch(const Loops& loops, const Dot& dot, const Exprs& blocked) {
  const Exprs batch = subtract(dot.target.operands(), blocked);
  for (const Expr& axis : batch) loops.open(axis);
  return batch.size();
}

/// Prefetches once for each position of `spread`, in the first block of `repeated` only.
void emit_prefetches(const Loops& loops, const Dot& dot, const Side& spread, const Side& repeated) {
  if (dot.prefetches.empty()) return;
  const size_t depth = repeated.open_first_block();
  spread.open_reads();
  for (const auto& [first, count] : dot.prefetches)
    loops.out.line("prefetch<{}>({});", count, loops.printer().address(first));
  loops.out.close(depth + 1);
}

/// Prefetches, at one position of the reduced axis, the part of each run that matches the current block of
/// vectors.
void emit_prefetched_parts(const Loops& loops, const Dot& dot, const Side& vectors, const Side& repeated) {
  for (const Prefetch& prefetch : dot.prefetches) {
    const size_t depth = repeated.open_first_block();
    loops.out.line("prefetch<{}>({} + {});", vectors.size() * loops.width,
                   loops.printer().address(prefetch.first), vectors.first());
    loops.out.close(depth);
  }
}

void emit_outer_product(const Loops& loops, const Dot& dot) {
  Writer& out = loops.out;
  Names names = loops.names;
  const bool rows_in_lanes = dot.left().depends_on(dot.lanes);
  const Expr& loaded = dot.value[rows_in_lanes ? 0 : 1];
  const Expr& broadcast = dot.value[rows_in_lanes ? 1 : 0];
  const Expr reused = reuse_axis(dot, loaded, dot.lanes);

  // The sums and one side's operands must fit the registers.
  const int few = reused.defined() && capacity_of(reused) > kFewRows ? 6 : few_rows_block(loops, reused);
  const int vector_count =
      rows_in_lanes ? loops.row_vectors()
                    : loops.vectors_along(dot.lanes, std::min(8, (loops.isa.registers - 1) / (few + 1)));
  const Side vectors(loops, dot.lanes, vector_count, loops.width, "across", names);
  const Side scalars(loops, reused,
                     !rows_in_lanes                             ? few
                     : vector_count <= loops.isa.registers / 16 ? 8
                                                                : 4,
                     1, "down", names);
  VectorPrinter printer = loops.printer(dot.lanes);

  size_t depth = open_batch(loops, dot, {dot.lanes, reused});
  depth += vectors.open_blocks();
  depth += scalars.open_blocks();
  if (rows_in_lanes) emit_prefetches(loops, dot, scalars, vectors);
  out.line("vreal sums[{}][{}] = {{}};", scalars.size(), vectors.size());
  loops.open(dot.over[0]);
  if (!rows_in_lanes) emit_prefetched_parts(loops, dot, vectors, scalars);
  out.line("vreal vectors[{}];", vectors.size());
  vectors.open_reads();
  out.line("vectors[across] = {};", printer.vector(loaded));
  out.close();
  scalars.open_reads();
  out.line("const vreal factor = {};", printer.vector(broadcast));
  out.line("UNROLL for (i64 across = 0; across < {}; ++across) {};", vectors.size(),
           dot.instruction != nullptr ? "add_pair_products(sums[down][across], factor, vectors[across])"
                                      : "sums[down][across] += factor * vectors[across]");
  out.close(2);
  scalars.open_writes();
  vectors.open_writes();
  printer.store(dot.target,
                (dot.initial.defined() ? printer.vector(dot.initial) + " + " : "") + "sums[down][across]",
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

  size_t depth = open_batch(loops, dot, {column, reused});
  depth += columns.open_blocks();
  depth += rows.open_blocks();
  emit_prefetches(loops, dot, columns, rows);
  out.line("vreal sums[kLanes] = {{}};");
  loops.open_blocks(dot.lanes, c_name(dot.lanes.name()), loops.width);
  out.line("vreal vectors[{}];", columns.size());
  columns.open_reads();
  out.line("vectors[across] = {};", printer.zero_padded(dot.right()));
  out.close();
  rows.open_reads();
  out.line("const vreal factor = {};", printer.zero_padded(dot.left()));
  out.line(
      "UNROLL for (i64 across = 0; across < {0}; ++across) sums[down * {0} + across] += factor * "
      "vectors[across];",
      columns.size());
  out.close(2);
  out.line("const vreal totals = sum_each(sums);");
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
