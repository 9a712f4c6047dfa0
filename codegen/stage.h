#pragma once

#include "attnc/dsl/algorithm.h"

namespace attnc {

/// `target = value`, where the target is an element of a func.
struct Store {
  Expr target;
  Expr value;
};

/// One fused kernel. Every axis of its stores plays one of three parts, and its long reductions share one
/// loop.
///
/// For grouped-head attention, the tasks are (batch, group), the rows are (query, head in the group), the
/// column is the value width, and the keys stream past.
struct Stage {
  std::vector<Store> stores;
  /// Axes that each task takes one position of.
  Exprs tasks;
  /// A task axis whose operands alternate in memory along the stream, as the heads in a page do. A task that
  /// takes several of its positions reads memory in order.
  Expr interleaved;
  /// Axes that share the streamed operands. They are packed into one, outermost first, which is tiled.
  Exprs rows;
  /// The innermost axes of the stores, which a tile holds whole.
  Exprs columns;
  /// A column that is too long for that, and is tiled too.
  Expr tiled_column;
  /// The axes of the streamed reductions, outermost first. The last is tiled.
  Exprs stream;
  /// The reads that a contraction multiplies by every row.
  Exprs operands;
  /// Whether the rows share an operand of a contraction, so that holding more of them saves loads.
  bool contracts = false;
  Schedule schedule;
  /// Why it stores funcs that the spec did not ask for.
  std::vector<std::string> notes;

  bool is_padding() const { return stores[0].value.is_const(); }
  /// The streamed reductions, each softmax before the sums that it weighs.
  Exprs reductions() const;
  /// The packed number of rows, and the part of it that is known at compile time.
  Expr row_count() const;
  int64_t row_multiple() const;
};

struct Pipeline {
  /// The signature, and a declaration for every func that a stage stores.
  Algorithm algorithm;
  std::vector<Stage> stages;
};

/// Groups a bound algorithm's definitions into as few stages as it can.
Pipeline fuse(const Algorithm& algorithm);

}  // namespace attnc
