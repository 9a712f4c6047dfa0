// Draws whole programs. Each must compile and agree with the reference, however little it is like attention.

#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "support/draws.h"
#include "support/gradients.h"

namespace attnc::testing {
namespace {

/// Writes a spec in f64, where a comparison of reals falls the same way as in the reference.
class Author {
 public:
  Author(Spec& s, uint64_t seed) : s_(s), dice_(seed) {
    const Axis b("b", s.comptime("batch", dice_.number({1, 2, 4})));
    const Axis i("i", s.dim("rows", 9));
    const Axis j("j", s.dim("keys", 21));
    s.input("sizes", {i, j}, {.types = {DType::F64}});
    const Input lengths =
        s.input("lengths", {b}, {.types = index_types(), .domain = Domain::length(j.extent())});
    axes_ = {b, i, j, {"d", dice_.number({1, 3, 8})}, {"e", dice_.number({2, 6, 17})}, {"n", lengths(b)}};
  }

  void write() {
    Exprs at = some_of({axes_.begin(), axes_.end() - 1}, 1 + dice_.below(3));
    if (contains(at, axes_[0]) && dice_.one_in(3)) at.insert(at.end() - dice_.below(2), axes_.back());
    const Expr first = real(at, 4);
    s_.output("first", DType::F64, shape_of(at))(at) = first;
    if (dice_.one_in(3)) s_.output("second", DType::F64, shape_of(at)).pad(5)(at) = tanh(first) + real(at, 2);
  }

 private:
  std::string fresh(const std::string& kind) { return kind + std::to_string(++names_); }

  /// Up to `most` of the axes, in any order.
  Exprs some_of(const Exprs& axes, size_t most) {
    Exprs chosen;
    for (size_t n = 0; n < 2 * axes.size() && chosen.size() < most; ++n)
      add_unique(chosen, dice_.among(axes));
    return chosen;
  }

  Exprs shape_of(Exprs axes) const {
    std::ranges::replace_if(axes, [&](const Expr& axis) { return axis.same(axes_.back()); }, axes_[2]);
    return axes;
  }

  Expr index(const Expr& axis, const Exprs& axes) {
    if (!dice_.one_in(8)) return axis;
    return dice_.among<Expr>({axis - 1, axis + 2, axis / 2, axis % 3, 2 * axis, 1, axis - dice_.among(axes)});
  }

  Expr read(const Exprs& axes, DType dtype) {
    Exprs at = some_of(axes, 3);
    const Input input = s_.input(fresh("x"), shape_of(at), {.types = {dtype}});
    for (Expr& axis : at) axis = index(axis, axes);
    return input(at);
  }

  Expr condition(const Exprs& axes) {
    if (axes.empty()) return dice_.one_in(2);
    const Expr a = dice_.among(axes);
    const Expr& b = axes.back();
    switch (dice_.below(8)) {
      case 0: return read(axes, DType::Bool);
      case 1: return read({a}, DType::I32) <= read({b}, DType::I64);
      case 2: return read(axes, DType::F64) > -0.5;
      case 3: return (a + b) % 3 != 0;
      case 4: return abs(a - 2 * b) < 6;
      case 5: return !condition(axes) || a == b + 1;
      default: return b <= a + dice_.number({-1, 0, 4});
    }
  }

  Expr mask(const Exprs& axes) {
    Expr all = true;
    while (dice_.one_in(2)) all = all && condition(axes);
    return all;
  }

  Expr product(const Exprs& axes, int depth) {
    const Expr left = real(axes, depth);
    return left * real(axes, static_cast<int>(dice_.below(depth + 1)) / 2);
  }

  Expr reduction(const Exprs& outer, int depth) {
    const Axis axis = dice_.among(axes_);
    const bool is_ragged = axis.same(axes_.back());
    const bool shapes_ragged = axis.same(axes_[0]) && contains(outer, axes_.back());
    if (outer.size() >= 4 || shapes_ragged || (is_ragged && !contains(outer, axes_[0])))
      return real(outer, depth);
    const Exprs others = subtract(outer, {axis});
    const Exprs axes = unite(others, {axis});
    const Expr where = mask(axes);
    if (dice_.one_in(2)) {
      const Expr value = product(axes, depth);
      return dice_.one_in(4) ? max(max_over(axis, value, where), -3.0) : sum(axis, value, where) * 0.3;
    }
    const Expr score = real(dice_.one_in(2) ? axes : unite(some_of(others, 2), {axis}), depth);
    const Softmax p = softmax(axis, score, where, dice_.one_in(4) ? real(others, 0) : -kInfinity);
    if (dice_.one_in(4)) return contains(outer, axis) ? Expr(p) : max(p.lse(), -3.0);
    return sum(axis, p * real(axes, depth / 2));
  }

  Expr through_func(const Exprs& axes, int depth) {
    if (contains(axes, axes_.back())) return real(axes, depth);
    Exprs at = some_of(axes, 3);
    const Func func = s_.func(fresh("f"), at);
    func(at) = real(at, depth);
    if (dice_.one_in(3)) func.store();
    if (dice_.one_in(3)) func.recompute();
    for (Expr& axis : at) axis = index(axis, axes);
    return func(at);
  }

  Expr real(const Exprs& axes, int depth) {
    if (depth == 0) {
      if (!axes.empty() && dice_.one_in(10)) return dice_.among(axes) * 0.125 + 0.5;
      return read(axes, dice_.one_in(4) ? dice_.among(float_types()) : DType::F64);
    }
    switch (dice_.below(9)) {
      case 0: return tanh(real(axes, depth - 1));
      case 1: return product(axes, depth - 1);
      case 2: return through_func(axes, depth - 1);
      case 3: {
        const Exprs parts = {real(axes, depth - 1), real(axes, depth - 1), condition(axes)};
        return dice_.one_in(2) ? parts[0] + parts[1] : select(parts[2], parts[0], parts[1]);
      }
      case 4: return real(axes, 0);
      default: return reduction(axes, depth - 1);
    }
  }

  Spec& s_;
  Dice dice_;
  /// The last is ragged: its extent depends on the first.
  std::vector<Axis> axes_;
  int names_ = 0;
};

Variant drawn_program(uint64_t seed) {
  return {"drawn", "", [seed](Spec& s) { Author(s, seed).write(); }};
}

void check_program(const Variant& variant, uint64_t seed) {
  Dice dice(~seed);
  const Settings settings = draw_settings(dice);
  announce(seed, "a program", settings);
  SCOPED_TRACE(print_definitions(variant.instantiate({})));
  expect_reference(variant, settings);
  expect_reference(variant, settings, {{"rows", dice.number({0, 1, 18})}, {"keys", dice.number({0, 1, 5})}});
}

TEST(Property, RandomProgramsMatchTheReference) {
  for_each_seed(20, [](uint64_t seed) { check_program(drawn_program(seed), seed); });
}

TEST(Property, GradientsOfRandomProgramsMatchTheReference) {
  for_each_seed(8, [](uint64_t seed) { check_program(with_all_gradients(drawn_program(seed)), seed); });
}

TEST(Property, GradientsOfRandomProgramsMatchFiniteDifferences) {
  for_each_seed(40, [](uint64_t seed) {
    const Variant variant = with_all_gradients(drawn_program(seed));
    SCOPED_TRACE(print_definitions(variant.instantiate({})));
    expect_slopes(variant);
  });
}

}  // namespace
}  // namespace attnc::testing
