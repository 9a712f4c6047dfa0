#include "attnc/codegen/tile/builder.h"

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

bool is_plain_read(const Expr& e) { return (e.op() == Op::ToReal ? e[0] : e).op() == Op::Read; }

/// Removes and gives the factors that depend on `axis`.
Exprs take_dependent(Exprs& factors, const Expr& axis) {
  const auto is_dependent = [&](const Expr& e) { return e.depends_on(axis); };
  Exprs taken;
  std::ranges::copy_if(factors, std::back_inserter(taken), is_dependent);
  std::erase_if(factors, is_dependent);
  return taken;
}

/// A sum that is scaled by a constant or a parameter, as the sum and the scale. Anything else has the
/// scale 1.
std::pair<Expr, Expr> without_scale(const Expr& e) {
  const auto is_scale = [](const Expr& x) { return x.is_const() || x.op() == Op::Symbol; };
  if (e.op() == Op::Mul && e[0].op() == Op::Sum && is_scale(e[1])) return {e[0], e[1]};
  if (e.op() == Op::Mul && e[1].op() == Op::Sum && is_scale(e[0])) return {e[1], e[0]};
  if (e.op() == Op::Div && e[0].op() == Op::Sum && e[1].is_const() && !e[1].is(0))
    return {e[0], 1 / e[1].number()};
  return {e, 1.0};
}

}  // namespace

Expr TileBuilder::axis(const std::string& hint, const Expr& count, int64_t capacity, Rank rank) {
  const auto place = std::ranges::upper_bound(axes_, rank, {}, &std::pair<Rank, Expr>::first);
  return axes_
      .insert(place, {rank, tile_axis(kernel_.names.fresh(hint), count, std::max<int64_t>(capacity, 1))})
      ->second;
}

Expr TileBuilder::whole_axis(const Expr& axis, Rank rank) {
  Expr& whole = whole_axes_[axis];
  if (!whole.defined()) whole = this->axis(axis.name(), axis.extent(), axis.extent().integer(), rank);
  return whole;
}

Exprs TileBuilder::ordered(Exprs axes) const {
  std::ranges::sort(axes, {}, [&](const Expr& axis) {
    return std::ranges::find_if(axes_, [&](const auto& entry) { return entry.second.same(axis); }) -
           axes_.begin();
  });
  return axes;
}

Expr TileBuilder::let(const std::string& hint, const Expr& value, bool is_natural) {
  Expr simple = simplify(value);
  if (simple.is_const() || simple.op() == Op::Symbol) return simple;
  const std::string name = kernel_.names.fresh(hint);
  Expr scalar = is_natural ? natural(name) : symbol(name);
  assign(scalar, simple);
  return scalar;
}

Expr TileBuilder::tile(const std::string& hint, const Exprs& axes) {
  return kernel_.declare(hint, ordered(axes));
}

Expr TileBuilder::map(const std::string& hint, const Expr& value, const Exprs& also) {
  const Expr flat = flatten_reductions(value);
  Expr target = tile(hint, unite(flat.free_axes(), also));
  assign(target, flat);
  return target;
}

void TileBuilder::assign(const Expr& target, const Expr& value) {
  const Expr flat = simplify(flatten_reductions(value));
  block_->push_back(assignment(simplify(target), flat));
}

void TileBuilder::nest(Statement statement, const std::function<void()>& fill) {
  Block* outer = std::exchange(block_, statement.body());
  const ExprMap<Expr> visible = computed_;
  fill();
  computed_ = visible;
  block_ = outer;
  block_->push_back(std::move(statement));
}

void TileBuilder::when(const Expr& condition, const std::function<void()>& fill) {
  const Expr simple = simplify(condition);
  if (simple.is(true)) return fill();
  if (!simple.is(false)) nest(If{simple}, fill);
}

void TileBuilder::reduce(const Expr& target, Op op, const Expr& over, const Expr& value,
                         const Expr& initial) {
  const Expr flat = simplify(flatten_reductions(value));
  if (!over.defined()) return assign(target, op == Op::Sum ? initial + flat : max(initial, flat));
  std::optional<Dot> dot = op == Op::Sum ? as_dot(target, over, flatten(flat, Op::Mul)) : std::nullopt;
  block_->push_back(dot ? Statement(std::move(*dot)) : Statement(Reduce{{target, flat}, op, {over}}));
  block_->back().as<Reduce>()->initial = initial;
}

/// The right operand takes the factors that run along the result's last axis, and the left one takes the
/// rest.
std::optional<Dot> TileBuilder::as_dot(const Expr& target, const Expr& over, const Exprs& factors) {
  if (target.operands().empty()) return std::nullopt;
  const Expr& column = target.operands().back();
  Exprs left_factors = factors;
  Expr right = product_of(take_dependent(left_factors, column), Type::Real);
  // A backward pass swaps the two sides of the scores. Scaling the same operand gives it the same bits.
  if (program_.algorithm.derivation && factors[0].depends_on(column) && factors.back().free_axes().empty() &&
      !kernel_.is_tile(factors.back())) {
    right = simplify(right * factors.back());
    left_factors.pop_back();
  }
  const bool is_bytes =
      left_factors.size() == 1 && is_byte_operand(left_factors[0], over) && is_byte_operand(right, over);
  const bool converts = !is_bytes && is_converted(right, over, column);
  if (converts) {
    // A quantised value takes its scale along, which could push the other operand out of the type's range.
    const Exprs by_row = take_dependent(left_factors, kernel_.row);
    right = simplify(right * product_of(std::exchange(left_factors, by_row), Type::Real));
  }
  const Expr left = product_of(left_factors, Type::Real);
  const Exprs own = subtract(target.operands(), right.free_axes());
  const bool is_reused = own.size() == 1 && left.depends_on(own[0]);
  if (!left.depends_on(over) || !right.depends_on(over) ||
      !(is_reused || (own.empty() && is_plain_read(right)))) {
    return std::nullopt;
  }
  const Expr first = kernel_.is_tile(left) ? left : operand(left);
  const Expr second = is_plain_read(right) && !converts ? right : operand(right);
  Dot dot{{{target, first * second}, Op::Sum, {over}}};
  // Rounding is free for a value that came from that type, and harmless when the result goes back to it.
  const std::optional<DType> type = converts ? strategy().result_type : narrow_type_of(right);
  if (type == narrow_type_of(left) || type == strategy().result_type) dot.left_type = dot.right_type = type;
  if (is_bytes) dot.left_type = dot.right_type = DType::F8;
  return dot;
}

/// The instructions for fp8 are a warpgroup's, and cannot turn an operand over.
bool TileBuilder::is_byte_operand(const Expr& e, const Expr& over) const {
  const Buffer* buffer = e.op() == Op::Read ? program_.find(e.name()) : nullptr;
  const Instruction* instruction =
      buffer != nullptr ? find_instruction(Instruction::Unit::Warpgroup, buffer->dtype) : nullptr;
  return strategy().multiplies_bytes && instruction != nullptr && buffer->dtype == DType::F8 &&
         capacity_of(kernel_.row) >= instruction->rows && contiguous_axis(e, program_).same(over);
}

/// Matrix instructions may be worth a pass that rounds a right operand, if it is made of no finer stuff.
bool TileBuilder::is_converted(const Expr& operand, const Expr& over, const Expr& column) const {
  const Exprs reads = collect(operand, [&](const Expr& e) {
    return e.op() == Op::Read && e.depends_on(over) && e.depends_on(column);
  });
  const auto is_narrow = [&](const Expr& read) {
    const Buffer* buffer = program_.find(read.name());
    return buffer != nullptr && (buffer->dtype == strategy().result_type || size_of(buffer->dtype) == 1);
  };
  return strategy().converts_operands && strategy().result_type && capacity_of(kernel_.row) > 1 &&
         !narrow_type_of(operand) && std::ranges::any_of(reads, is_narrow);
}

Expr TileBuilder::operand(const Expr& value) {
  const Exprs reads = collect(value, [](const Expr& e) { return e.op() == Op::Read; });
  return map(reads.empty() ? "operand" : reads[0].name() + "_tile", value);
}

std::optional<DType> TileBuilder::narrow_type_of(const Expr& e) const {
  const Buffer* buffer = e.op() == Op::Read ? program_.find(e.name()) : nullptr;
  const bool is_narrow = buffer != nullptr &&
                         std::ranges::count(strategy().narrow_types, buffer->dtype) > 0 &&
                         (kernel_.lanes == Lanes::Rows || strategy().narrows_few_rows);
  return is_narrow ? std::optional(buffer->dtype) : std::nullopt;
}

Expr TileBuilder::flatten_reductions(const Expr& root) {
  return rewrite(root, [&](const Expr& e) -> Expr {
    if (const auto found = computed_.find(e); found != computed_.end()) return found->second;
    const auto [reduction, scale] = without_scale(e);
    if (!is_reduction(reduction.op())) return {};
    const Expr result = short_reduction(reduction, scale);
    return computed_[e] = result;
  });
}

Expr TileBuilder::short_reduction(const Expr& e, const Expr& scale) {
  const Expr over = whole_axis(e[0], Rank::Reduced);
  const Expr masked = simplify(select(e[2], e[1], e.op() == Op::Sum ? 0.0 : -kInfinity));
  const Expr value = substitute(masked, {{e[0], over}});
  if (e.op() == Op::MaxOver) {
    Expr result = tile("largest", e.free_axes());
    reduce(result, e.op(), over, value);
    return result;
  }
  // A factor that is the same all along the axis, such as a quantised key's scale, multiplies the finished
  // sum.
  Exprs outside = flatten(value, Op::Mul);
  Exprs inside = take_dependent(outside, over);
  // A scale is cheapest on an operand, but there it would be rounded along with it.
  const bool rounds =
      std::ranges::any_of(inside, [&](const Expr& factor) { return narrow_type_of(factor).has_value(); }) ||
      std::ranges::all_of(inside, [&](const Expr& factor) { return is_byte_operand(factor, over); });
  (rounds ? outside : inside).push_back(scale);
  const Expr result = tile("s", subtract(free_axes(inside), {over}));
  reduce(result, Op::Sum, over, product_of(inside, Type::Real));
  return simplify(result * product_of(outside, Type::Real));
}

}  // namespace attnc
