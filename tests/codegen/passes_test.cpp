#include <gmock/gmock.h>

#include <random>

#include "attnc/codegen/bind.h"
#include "attnc/codegen/bounds.h"
#include "attnc/codegen/linear.h"
#include "attnc/codegen/lower.h"
#include "attnc/codegen/prepare.h"
#include "attnc/codegen/simplify.h"
#include "attnc/codegen/tile_print.h"
#include "attnc/codegen/visibility.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/specs/catalogue.h"
#include "support/errors.h"
#include "support/kernels.h"
#include "variants.h"

namespace attnc::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

std::string simplified(const Expr& e) { return to_string(simplify(e)); }

Algorithm bound(const Variant& variant, const Config& config = {}) {
  const Problem problem = Problem::example(variant, config);
  return attnc::bind(problem.algorithm, problem.symbols);
}

Plan plan_of(const Variant& variant, const Config& config = {}, std::string_view schedule = "") {
  return Planner(Problem::example(variant, config), {Schedule::parse(schedule), "cpu:avx2"}).plan();
}

// Simplifying and bounding.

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

// Guards and stages.

/// Each guarded index, as the tensor's name and the axis.
std::vector<std::string> guards_in(const Algorithm& algorithm) {
  NameSet guards;
  const auto note = [&](const Expr& e) {
    for (size_t n = 0; e.op() == Op::Read && n < e.operands().size(); ++n) {
      if (is_guarded(e, n)) guards.insert(e.name() + std::to_string(n));
    }
    return true;
  };
  for (const Stage& stage : fuse(algorithm).stages) {
    for (const Store& store : stage.stores) {
      visit(store.target, note);
      visit(store.value, note);
    }
  }
  return {guards.begin(), guards.end()};
}

TEST(Guards, AreNotNeededWhereDomainsProveEveryAccess) {
  for (const char* name :
       {"sdpa", "decode", "varlen", "paged", "mla", "merge", "gate_attention", "prefix_lm"})
    EXPECT_THAT(guards_in(bound(specs::find(name))), IsEmpty()) << name;
  const Config everything{{{"kv_heads", 2}, {"weights", true}, {"window_left", 9}},
                          {{"kv_lengths", {}}, {"bias", {}}, {"mask", {}}, {"out_weight", {}}}};
  EXPECT_THAT(guards_in(bound(specs::find("sdpa"), everything)), IsEmpty());
}

TEST(Guards, CoverJustTheIndicesThatCanStray) {
  EXPECT_THAT(guards_in(bound(user_variant("shifted_keys"))), ElementsAre("k1", "q1", "v1", "v2"));
  EXPECT_THAT(guards_in(bound(user_variant("relative_keys"))), IsEmpty());
}

TEST(Fuse, MakesTheHeadsOfAGroupRowsOfOneStage) {
  const std::vector<Stage> stages = fuse(bound(specs::find("sdpa"), {{{"kv_heads", 2}}})).stages;
  ASSERT_EQ(stages.size(), 1);
  EXPECT_EQ(stages[0].stores.size(), 2);
  EXPECT_EQ(to_string(stages[0].tasks), "b, h_group");
  EXPECT_EQ(to_string(stages[0].rows), "i, h_member");
  EXPECT_EQ(to_string(stages[0].columns), "e");
  EXPECT_EQ(to_string(stages[0].stream), "j");
}

TEST(Fuse, KeepsAttentionVariantsInOneStage) {
  for (const char* name : {"sigmoid_attention", "differential", "normalised_squares", "documents", "rotary"})
    EXPECT_EQ(fuse(bound(user_variant(name))).stages.size(), 1) << name;
}

TEST(Fuse, StoresANestedProjectionAndSaysSo) {
  const Plan plan = plan_of(user_variant("projected_keys"));
  EXPECT_EQ(plan.pipeline.stages.size(), 2);
  EXPECT_THAT(print_schedule(plan), HasSubstr("is kept in memory for 'out': it is inside another reduction"));
}

TEST(Fuse, StoresOnlyTheFuncsThatReduceOrAskForIt) {
  std::vector<std::string> names;
  for (const FuncDecl& func : inline_funcs(bound(user_variant("funcs"))).funcs) names.push_back(func.name);
  EXPECT_THAT(names, ElementsAre("stored", "reduced", "y"));
}

// Visibility.

/// Rows 128 to 191, against 1000 keys.
class Visibility : public ::testing::Test {
 protected:
  std::string reach(const Expr& mask) {
    const Reach found = find_reach(mask, j_, kernel_, kernel_.body);
    return to_string(Exprs{found.begin, found.end, found.rest});
  }

  /// Whether some, and all, of 64 keys from `first` are visible.
  std::string coverage(const Expr& mask, int first) {
    const Expr step = substitute(mask, {{j_, first + tile_axis("key", 64, 64)}});
    const auto [some, all] = find_coverage(step, step, kernel_, kernel_.body);
    return to_string(Exprs{some, all});
  }

  TileKernel kernel_;
  Expr i_ = 128 + tile_axis("row", 64, 64);
  Axis j_{"j", 1000};
};

TEST_F(Visibility, TurnsAffineTermsIntoExactLoopBounds) {
  EXPECT_EQ(reach(j_ <= i_), "0, 192, true");
  EXPECT_EQ(reach(j_ < i_ && j_ >= i_ - 10), "118, 191, true");
  EXPECT_EQ(reach(simplify(abs(i_ - j_) <= 3)), "125, 195, true");
  EXPECT_EQ(reach(3 * j_ > i_ && 2 * j_ <= i_), "43, 96, true");
  EXPECT_EQ(reach(j_ <= i_ && j_ % 2 == 0), "0, 192, j % 2 == 0");
}

TEST_F(Visibility, TellsWholePartialAndHiddenTilesApart) {
  EXPECT_EQ(coverage(j_ <= i_, 64), "true, true");
  EXPECT_EQ(coverage(j_ <= i_, 128), "true, false");
  EXPECT_EQ(coverage(j_ <= i_, 192), "false, false");
  EXPECT_EQ(coverage(j_ <= i_ || j_ >= 512, 512), "true, true");
  EXPECT_EQ(coverage(j_ / 64 == i_ / 64, 0), "false, false");
}

TEST_F(Visibility, SkipsTilesOfOtherDocuments) {
  // A tile that was masked and not skipped would multiply the second document's NaN by 0.
  std::vector<double> ids(64, 1);
  std::fill_n(ids.begin(), 32, 0);
  std::vector<double> values(64, kNaN);
  std::fill_n(values.begin(), 32, 5);
  const Kernel kernel(user_variant("documents"), {}, {Schedule::parse("tile_rows=16 tile_stream=16")});
  const Tensors inputs = {{"q", filled(DType::F32, {1, 32, 1}, 0)},
                          {"k", filled(DType::F32, {1, 64, 1}, 0)},
                          {"v", Tensor::of(DType::F32, {1, 64, 1}, values)},
                          {"q_document", filled(DType::I32, {32}, 0)},
                          {"kv_document", Tensor::of(DType::I64, {64}, ids)}};
  EXPECT_THAT(kernel(inputs).at("out").values(), ::testing::Each(5));
}

// The tile IR.

class Verifier : public ::testing::Test {
 protected:
  void expect_fault(const Statement& planted, const std::string& text) const {
    Program program = program_;
    program.kernels[0].body.push_back(planted);
    EXPECT_THAT([&] { verify(program); }, ThrowsMessage<Error>(HasSubstr(text)));
  }

  static Expr read(const std::string& name, const Exprs& at) {
    return Expr::make(Op::Read, Type::Real, at, name);
  }

  Program program_ = lower(plan_of(specs::find("sdpa"), {}, "splits=1"));
  Expr x_ = symbol("x", Type::Real);
};

TEST_F(Verifier, CatchesPlantedFaults) {
  const Axis n("n", 4);
  expect_fault(Assign{x_, symbol("unset", Type::Real)}, "read before it is set: unset");
  expect_fault(If{symbol("unset") < 1}, "read before it is set: unset");
  expect_fault(Assign{x_, to_real(n)}, "an axis is unbound: n");
  expect_fault(Assign{x_, sum(n, n)}, "a reduction is left");
  expect_fault(Assign{x_, read("ghost", {})}, "a tile is not declared: ghost");
  expect_fault(Assign{x_, read("q", {0})}, "wrong rank: q");
  expect_fault(Assign{read("q", {0, 0, 0, 0}), 1.0}, "an input is written: q");
  expect_fault(Assign{x_, 1}, "wrong type: x");
  expect_fault(Assign{x_, 1.0, Assign::Kind::Sum}, "do not fit the kind");
  expect_fault(Assign{x_, 1.0, Assign::Kind::Dot, {n}}, "not one product");
}

TEST_F(Verifier, KeepsANameInsideItsBlock) {
  program_.kernels[0].body.emplace_back(If{true, {Assign{x_, 1.0}}});
  expect_fault(Assign{symbol("y", Type::Real), x_}, "read before it is set: x");
}

TEST(Lower, LoadsTheQueriesOnceAndGivesAStepTwoDots) {
  const Program program = lower(plan_of(specs::find("sdpa"), {{{"causal", true}}}, "splits=1"));
  ASSERT_EQ(program.kernels.size(), 1);
  const Block& body = program.kernels[0].body;
  const auto loop = std::ranges::find_if(body, [](const Statement& s) { return s.body() != nullptr; });
  ASSERT_NE(loop, body.end());
  int dots = 0;
  walk(*loop->body(),
       [&](const Statement& s) { dots += s.assign() && s.assign()->kind == Assign::Kind::Dot; });
  EXPECT_EQ(dots, 2) << to_string(program);
  EXPECT_FALSE(reads_of(*loop).contains("q")) << to_string(program);
}

TEST(Lower, GivesTheSameSourceWhateverCameBefore) {
  const auto source = [](const Variant& variant) {
    const Planner planner(Problem::example(variant, {}), {});
    return planner.source(planner.plan());
  };
  std::vector<std::string> first;
  for (const Variant& variant : specs::all()) first.push_back(source(variant));
  for (size_t n = first.size(); n-- > 0;) EXPECT_EQ(source(specs::all()[n]), first[n]);
}

}  // namespace
}  // namespace attnc::testing
