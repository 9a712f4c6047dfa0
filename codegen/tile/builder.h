#pragma once

#include "attnc/codegen/tile/ir.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {

/// Appends statements to a kernel, and turns the short reductions inside expressions into tiles.
class TileBuilder {
 public:
  TileBuilder(TileKernel& kernel, const Program& program)
      : kernel_(kernel), program_(program), block_(&kernel.body) {}

  const Strategy& strategy() const { return kernel_.strategy; }
  TileKernel& kernel() { return kernel_; }
  Block& block() { return *block_; }

  /// A new tile axis. Tiles list their axes by `rank`, and then in the order of their making.
  enum class Rank : uint8_t { Outer, Row, Stream, Column, Reduced };
  Expr axis(const std::string& hint, const Expr& count, int64_t capacity, Rank rank);

  /// The tile axis that holds all of `axis`. Short reductions over `axis` run along it too, so a read that
  /// both a score and a sum use is the same read in each.
  Expr whole_axis(const Expr& axis, Rank rank);

  /// An integer scalar that holds `value`, unless that is already a constant or a name.
  Expr let(const std::string& hint, const Expr& value, bool is_natural = false);
  /// A new tile over `axes`.
  Expr tile(const std::string& hint, const Exprs& axes);
  /// A new tile that holds `value`, over its axes and any `also`.
  Expr map(const std::string& hint, const Expr& value, const Exprs& also = {});
  void assign(const Expr& target, const Expr& value);
  /// `target = initial + sum(value)` or `max(initial, value)` over an axis, as a dot where it can be one.
  /// With no axis there is one value.
  void reduce(const Expr& target, Op op, const Expr& over, const Expr& value, const Expr& initial = {});

  /// Appends `statement`, and calls `fill` to build its body.
  void nest(Statement statement, const std::function<void()>& fill);
  /// Builds `fill` under a condition, which may be constant.
  void when(const Expr& condition, const std::function<void()>& fill);

  /// Computes the short reductions in `root`, and gives `root` in terms of their tiles.
  Expr flatten_reductions(const Expr& root);

 private:
  Exprs ordered(Exprs axes) const;
  Expr short_reduction(const Expr& e, const Expr& scale);
  std::optional<Dot> as_dot(const Expr& target, const Expr& over, const Exprs& factors);
  Expr operand(const Expr& value);
  std::optional<DType> narrow_type_of(const Expr& e) const;
  bool is_byte_operand(const Expr& e, const Expr& over) const;
  bool is_converted(const Expr& operand, const Expr& over, const Expr& column) const;

  TileKernel& kernel_;
  const Program& program_;

  Block* block_;
  std::vector<std::pair<Rank, Expr>> axes_;
  ExprMap<Expr> whole_axes_;
  /// The short reductions that the current block can see.
  ExprMap<Expr> computed_;
};

}  // namespace attnc
