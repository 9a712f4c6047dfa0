#pragma once

#include "attnc/codegen/cpu/print/loops.h"
#include "attnc/dsl/ops.h"

namespace attnc::cpu {

/// The most positions that some axes can have together.
inline int64_t positions_of(const Exprs& axes) {
  int64_t size = 1;
  for (const Expr& axis : axes) size *= capacity_of(axis);
  return size;
}

/// The largest number that is known to divide an axis's count.
inline int64_t divisor_of_count(const Loops& loops, const Expr& axis) {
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

}  // namespace attnc::cpu
