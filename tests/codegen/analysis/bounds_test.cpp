#include <gmock/gmock.h>

#include <random>

#include "attnc/codegen/analysis/bounds.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/specs/catalogue.h"
#include "codegen/plans.h"
#include "codegen/variants.h"
#include "support/errors.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

std::string simplified(const Expr& e) { return to_string(simplify(e)); }

TEST(Simplify, CancelsAndCollectsIntegerTerms) {
  const Expr a = symbol("a");
  const Expr b = symbol("b");
  EXPECT_EQ(simplified(a + b - a), "b");
  EXPECT_EQ(simplified((a + 1) * 3 - a - 5), "a * 2 - 2");
  EXPECT_EQ(simplified(a < a + 1), "true");
  EXPECT_EQ(simplified(max(a, a + 2)), "a + 2");
}

TEST(Simplify, UndoesTheFactoringOfAnAxis) {
  const Axis g("g", 3);
  const Axis r("r", 4);
  EXPECT_EQ(simplified((g * 4 + r) / 4), "g");
  EXPECT_EQ(simplified((g * 4 + r) % 4), "r");
  EXPECT_EQ(simplified((g * 4 + r + 1) / 4), "g + (r + 1) / 4");
}

TEST(Simplify, KeepsWhatAnInfinityWouldChange) {
  const Expr x = symbol("x", Type::Real);
  const Expr also_x = symbol("x", Type::Real);
  for (const Expr& e : {x * 0.0, x - also_x, x / also_x}) EXPECT_TRUE(simplify(e).same(e)) << to_string(e);
  EXPECT_EQ(simplified(x * 1.0 + 0.0), "x");
}

TEST(Linear, HasASlopeOnlyWhereTheStepIsConstant) {
  const Axis i("i", 9);
  EXPECT_EQ(slope(3 * (i + 1) - i + symbol("n"), i), 2);
  EXPECT_EQ(slope(symbol("n"), i), 0);
  EXPECT_EQ(slope(i / 2, i), std::nullopt);
  EXPECT_EQ(slope(i * symbol("n"), i), std::nullopt);
}

/// Random integer expressions and conditions over two axes and two symbols.
class RandomExpressions : public ::testing::Test {
 protected:
  static constexpr int kCount = 1500;

  Expr integer(int depth) {
    if (depth == 0) return Exprs{i_, j_, i_, j_, any_, count_, below(9) - 4, below(5)}[below(8)];
    const Expr a = integer(depth - 1);
    const Expr b = integer(below(depth));
    if (below(8) == 0) return select(condition(depth - 1), a, b);
    return Exprs{a + b, a - b, a * b, a / b, a % b, min(a, b), max(a, b), -a, abs(a)}[below(9)];
  }

  Expr condition(int depth) {
    const Expr a = integer(depth);
    const Expr b = integer(below(depth + 1));
    Expr test = Exprs{a < b, a <= b, a == b, a != b}[below(4)];
    if (depth == 0) return test;
    const Expr other = condition(depth - 1);
    return Exprs{test, !test, test && other, test || other}[below(4)];
  }

  Expr next() { return below(2) == 0 ? integer(3) : condition(2); }

  /// The value at each position of the axes.
  std::vector<double> values(const Expr& e, Symbols symbols) const {
    const Expr open = substitute(e, {{i_, symbol("i")}, {j_, symbol("j")}});
    std::vector<double> found;
    for (int n = 0; n < 3 * 5; ++n) {
      symbols["i"] = n % 3;
      symbols["j"] = n % 5;
      found.push_back(evaluate(open, symbols));
    }
    return found;
  }

  Symbols symbols() { return {{"any", below(11) - 5}, {"count", below(5)}}; }

 private:
  int below(int count) { return static_cast<int>(engine_() % count); }

  std::mt19937 engine_;
  Axis i_{"i", 3};
  Axis j_{"j", 5};
  Expr any_ = symbol("any");
  Expr count_ = natural("count");
};

TEST_F(RandomExpressions, KeepTheirValuesWhenSimplified) {
  for (int n = 0; n < kCount; ++n) {
    const Expr e = next();
    const Symbols at = symbols();
    ASSERT_EQ(values(simplify(e), at), values(e, at)) << to_string(e) << " becomes " << simplified(e);
  }
}

TEST_F(RandomExpressions, StayWithinTheirRangesAndBounds) {
  const Scope whole_axes = [](const Expr& e) -> std::optional<Interval> {
    if (e.free_axes().empty()) return Interval{e, e};
    return e.op() == Op::Axis ? std::optional(Interval{0, e.extent() - 1}) : std::nullopt;
  };
  for (int n = 0; n < kCount; ++n) {
    const Expr e = next();
    const Symbols at = symbols();
    const auto [least, most] = std::ranges::minmax(values(e, at));
    const auto [low, high] = bounds(e, whole_axes);
    ASSERT_TRUE(range_of(e).low <= least && most <= range_of(e).high) << to_string(e);
    ASSERT_TRUE(!low.defined() || evaluate(low, at) <= least) << to_string(e) << " from " << to_string(low);
    ASSERT_TRUE(!high.defined() || evaluate(high, at) >= most) << to_string(e) << " to " << to_string(high);
  }
}

TEST(Limits, FollowTheDomainOfOffsets) {
  const Algorithm varlen = bound(specs::find("varlen"));
  const Interval packed = limits(varlen.find_func("out")->indices[0], varlen);
  EXPECT_EQ(to_string(packed.low), "0");
  EXPECT_EQ(to_string(packed.high), "total_q - 1");
}

TEST(Limits, RefuseAnExtentThatNothingLimits) {
  const Variant open{"open", "", [](Spec& s) {
                       const Axis j("j", s.input("count", {}, {.types = index_types()})());
                       s.output("y", DType::F32, {})() = sum(j, j);
                     }};
  const Algorithm algorithm = bound(open);
  EXPECT_REFUSED(longest(algorithm.funcs[0].value[0], algorithm), "extent of 'j'", "Domain::length()");
}

}  // namespace
}  // namespace attnc::testing
