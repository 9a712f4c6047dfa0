#include <algorithm>
#include <bit>

#include "attnc/codegen/cpu/print/loops.h"
#include "attnc/codegen/plan.h"
#include "attnc/dsl/ops.h"

namespace attnc::cpu {
namespace {

constexpr int64_t kMostUnrolledTurns = 16;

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
  /// The most blocks that there can be, and whether there always are that many.
  int64_t blocks() const {
    return axis_.defined() ? (capacity_of(axis_) - 1) / (int64_t{size_} * step_) + 1 : 1;
  }
  bool is_fixed() const { return !axis_.defined() || axis_.extent().is_const(); }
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
  if (loops.kernel.register_rows) return static_cast<int>(*loops.kernel.register_rows);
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

/// Spreads a few-rows dot's prefetches evenly over the turns of its innermost loop, in the order of memory.
/// Memory delivers far less to bursts of requests, or to requests that follow the dot's own order.
class Lookahead {
 public:
  /// `turns` counts those of one block of `rows`. Opens a scope for the lists of addresses.
  Lookahead(const Loops& loops, const Dot& dot, const Side& rows, int64_t turns, Names& names)
      : out_(loops.out), rows_(rows) {
    constexpr int64_t kMostRuns = 1024;
    out_.open("");
    for (const auto& [first, count] : dot.prefetches) {
      // Axes that a task takes several positions of alternate in memory, so they go innermost.
      const Exprs own = first.free_axes();
      const Exprs outer = subtract(own, dot.target.operands().size() > 2 ? Exprs{dot.target[0]} : Exprs{});
      const Exprs axes = unite(outer, own);
      int64_t runs = 1;
      for (const Expr& axis : axes) runs *= capacity_of(axis);
      if (runs > kMostRuns) continue;
      const std::string& name = names_.emplace_back(c_name(names.fresh("ahead")));
      const auto bytes = count * static_cast<int64_t>(size_of(loops.program.find(first.name())->dtype));
      const std::string list = c_name(names.fresh("runs"));
      out_.line("const char* {}[{}];", list, runs);
      out_.line("Lookahead<{}, {}, {}> {}{{{}}};", runs, std::max<int64_t>(bytes, 1),
                std::max<int64_t>(turns * (rows.is_fixed() ? rows.blocks() : 1), 1), name, list);
      for (const Expr& axis : axes) {
        const std::string index = c_name(names.fresh(axis.name() + "_run"));
        out_.open("for (i64 {0} = 0; {0} < {1}; ++{0})", index, capacity_of(axis));
        out_.line("const i64 {} = min({}, {});", c_name(axis.name()), index, loops.scalar(axis.extent() - 1));
      }
      out_.line("{}.add({});", name, loops.printer().address(first));
      out_.close(axes.size());
    }
  }

  /// Opens the loop over blocks of rows. If their number varies, each repeats the first one's turns, which is
  /// cheaper than a test at every turn.
  size_t open_rows() const {
    for (const std::string& name : rows_.is_fixed() ? std::vector<std::string>{} : names_)
      out_.line("{}.mark();", name);
    const size_t depth = rows_.open_blocks();
    for (const std::string& name : rows_.is_fixed() ? std::vector<std::string>{} : names_)
      out_.line("{}.rewind();", name);
    return depth;
  }

  void take_turn() const {
    for (const std::string& name : names_) out_.line("{}.take_turn();", name);
  }

 private:
  Writer& out_;
  const Side& rows_;
  std::vector<std::string> names_;
};

int64_t batch_size(const Dot& dot, const Exprs& blocked) {
  int64_t size = 1;
  for (const Expr& axis : subtract(dot.target.operands(), blocked)) size *= capacity_of(axis);
  return size;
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
  const int64_t broadcasts =
      loops.kernel.register_rows.value_or(vector_count <= loops.isa.registers / 16 ? 8 : 4);
  const Side scalars(loops, reused, rows_in_lanes ? static_cast<int>(broadcasts) : few, 1, "down", names);
  VectorPrinter printer = loops.printer(dot.lanes);

  std::optional<Lookahead> ahead;
  if (!rows_in_lanes && !dot.prefetches.empty())
    ahead.emplace(loops, dot, scalars,
                  batch_size(dot, {dot.lanes, reused}) * vectors.blocks() * capacity_of(dot.over[0]), names);
  size_t depth = open_batch(loops, dot, {dot.lanes, reused}) + (ahead ? 1 : 0);
  depth += vectors.open_blocks();
  depth += ahead ? ahead->open_rows() : scalars.open_blocks();
  if (rows_in_lanes) emit_prefetches(loops, dot, scalars, vectors);
  out.line("vreal sums[{}][{}] = {{}};", scalars.size(), vectors.size());
  loops.open(dot.over[0]);
  if (ahead) ahead->take_turn();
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

  const int64_t turns = (capacity_of(dot.lanes) + loops.width - 1) / loops.width;
  const Lookahead ahead(loops, dot, rows, batch_size(dot, {column, reused}) * columns.blocks() * turns,
                        names);
  size_t depth = open_batch(loops, dot, {column, reused}) + 1;
  depth += columns.open_blocks();
  depth += ahead.open_rows();
  out.line("vreal sums[kLanes] = {{}};");
  if (dot.lanes.extent().is_const() && turns <= kMostUnrolledTurns) out.line("UNROLL");
  loops.open_blocks(dot.lanes, c_name(dot.lanes.name()), loops.width);
  ahead.take_turn();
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
