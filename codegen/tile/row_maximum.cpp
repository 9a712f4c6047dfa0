#include "attnc/codegen/tile/row_maximum.h"

#include <limits>
#include <numbers>

#include "attnc/codegen/algorithm/reductions.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

/// Scores and maximum lack the scores' positive scale, which costs nothing inside the exponential. And the
/// maximum trails the highest score until that is well above it, so few steps rescale.
class TrailingMaximum : public RowMaximum {
 public:
  TrailingMaximum(TileBuilder& builder, const Exprs& axes)
      : RowMaximum(builder, axes), highest_(builder.map("highest", lowest_, axes)) {}

  /// The largest score is the largest sum times the scale only if that is positive. Any other is applied at
  /// once.
  Expr score_tile(const Expr& score, const Exprs& axes) override {
    constexpr double kTiny = 0x1p-100;
    const Expr flat = builder_.flatten_reductions(score);
    const auto is_tile = [&](const Expr& e) { return builder_.kernel().is_tile(e); };
    Exprs varying;
    Exprs uniform;
    for (const Expr& factor : flatten(flat, Op::Mul))
      (factor.free_axes().empty() && !any_node(factor, is_tile) ? uniform : varying).push_back(factor);
    const Expr scale = product_of(uniform, Type::Real);
    Expr tile = builder_.map("score", uniform.empty() ? flat : product_of(varying, Type::Real), axes);
    builder_.when(!(scale > kTiny), [&] { builder_.assign(tile, tile * scale); });
    scale_ = simplify(select(scale > kTiny, scale, 1.0));
    return tile;
  }

  Rescaling take_in(const Expr& scores, const Expr& over) override {
    const Expr raised = builder_.map("new_max", follow(scores, over));
    const Expr keep = builder_.map("keep", intrinsic(Intrinsic::FusedRescaling, {tile_, raised, scale_}));
    builder_.assign(tile_, raised);
    return {keep, builder_.map("weight", intrinsic(Intrinsic::FusedDecay, {scores, raised, scale_}))};
  }

  Expr end_stream() override {
    if (!scale_.defined()) return 1.0;
    Expr keep = builder_.map(
        "keep", decay((tile_ - highest_) * scale_) / intrinsic(Intrinsic::FusedExcess, {tile_, scale_}));
    builder_.assign(tile_, select(highest_ == lowest_, lowest_, max(lowest_, highest_ * scale_)));
    return keep;
  }

 protected:
  /// Takes a step's scores into the highest so far, and gives the number to subtract from them.
  virtual Expr follow(const Expr& scores, const Expr& over) {
    // Weights stay below e^4, which leaves f16 room.
    constexpr double kSlack = 4;
    builder_.reduce(highest_, Op::MaxOver, over, scores, highest_);
    return select((highest_ - tile_) * scale_ > kSlack, highest_, tile_);
  }

  Expr highest_;
  Expr scale_;
};

/// fp8 spans too few powers of two for a whole row's weights. So the number that is subtracted follows each
/// step's own highest score, down as well as up, and makes that score's weight 256.
class StepMaximum final : public TrailingMaximum {
 public:
  using TrailingMaximum::TrailingMaximum;

 private:
  Expr follow(const Expr& scores, const Expr& over) override {
    constexpr double kLift = 8 * std::numbers::ln2;
    // Scores may be so large that the lift is rounded. The weights must still stay below 448.
    constexpr double kMostLift = kLift + 0.15;
    // Steps that lie further below weigh nothing, and following them could overflow the sums.
    constexpr double kDeepest = 20;
    const Expr own = builder_.tile("step_max", tile_.operands());
    builder_.reduce(own, Op::MaxOver, over, scores, lowest_);
    builder_.assign(highest_, max(highest_, own));
    const Expr top = builder_.map("top", max(own, highest_ - kDeepest / scale_));
    const Expr lowered = builder_.map("lowered", top - kLift / scale_);
    return select((top - lowered) * scale_ < kMostLift, lowered, top);
  }
};

}  // namespace

std::unique_ptr<RowMaximum> RowMaximum::make(TileBuilder& builder, const Exprs& axes) {
  if (builder.strategy().has_fp8_weights) return std::make_unique<StepMaximum>(builder, axes);
  if (builder.strategy().trails_maximum) return std::make_unique<TrailingMaximum>(builder, axes);
  return std::make_unique<RowMaximum>(builder, axes);
}

RowMaximum::RowMaximum(TileBuilder& builder, const Exprs& axes)
    : builder_(builder),
      lowest_(builder.kernel().real == DType::F64 ? std::numeric_limits<double>::lowest()
                                                  : std::numeric_limits<float>::lowest()),
      tile_(builder.map("row_max", lowest_, axes)) {}

RowMaximum::Rescaling RowMaximum::raise(const Expr& raised, const Expr& incoming) {
  const Expr keep = builder_.map("keep", decay(tile_ - raised));
  builder_.assign(tile_, raised);
  return {keep, builder_.map("weight", decay(incoming - raised))};
}

Expr RowMaximum::score_tile(const Expr& score, const Exprs& axes) {
  return builder_.map("score", score, axes);
}

RowMaximum::Rescaling RowMaximum::take_in(const Expr& scores, const Expr& over) {
  const Expr raised = builder_.tile("new_max", tile_.operands());
  builder_.reduce(raised, Op::MaxOver, over, scores, tile_);
  return raise(raised, scores);
}

}  // namespace attnc
