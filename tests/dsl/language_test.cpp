#include <gmock/gmock.h>

#include <cmath>

#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/dsl/scalar.h"
#include "attnc/dsl/spec.h"
#include "support/errors.h"

namespace attnc {
namespace {

using ::testing::HasSubstr;

double value_of(const Expr& e) { return evaluate(e, {}); }

class Language : public ::testing::Test {
 protected:
  const Expr n = symbol("n");
  const Expr x = symbol("x", Type::Real);
  const Axis i{"i", n};
  const Axis j{"j", n};
};

TEST_F(Language, AnIntegerBesideARealIsPromoted) {
  EXPECT_EQ((n + 1).type(), Type::Int);
  EXPECT_TRUE((n * x).same(to_real(n) * x));
  EXPECT_TRUE((x < 1).same(x < 1.0));
  EXPECT_EQ(select(n < 1, n, x).type(), Type::Real);
  EXPECT_EQ(sqrt(n).type(), Type::Real);
  EXPECT_EQ(value_of(Expr(7) / 2), 3);
  EXPECT_EQ(value_of(Expr(7) / 2.0), 3.5);
}

TEST_F(Language, IntegerDivisionRoundsTowardMinusInfinity) {
  for (int a = -9; a <= 9; ++a) {
    for (const int b : {-4, -1, 1, 3}) {
      const double quotient = std::floor(static_cast<double>(a) / b);
      EXPECT_EQ(value_of(Expr(a) / b), quotient) << a << " / " << b;
      EXPECT_EQ(value_of(Expr(a) % b), a - quotient * b) << a << " % " << b;
    }
    EXPECT_EQ(value_of(ceil_div(a, 4)), std::ceil(a / 4.0));
    EXPECT_EQ(value_of(Expr(a) / 0), 0);
    EXPECT_EQ(value_of(Expr(a) % 0), 0);
  }
}

TEST_F(Language, ConversionsRoundAsDocumented) {
  EXPECT_EQ(value_of(to_int(-1.5)), -2);
  EXPECT_EQ(value_of(to_int(std::nan(""))), 0);
  EXPECT_EQ(value_of(to_int(kInfinity)), 0x1p53);
  EXPECT_EQ(value_of(to_int(Expr(1) < 2)), 1);
  EXPECT_EQ(value_of(round_to(DType::BF16, 257.0)), 256);
}

TEST_F(Language, FunctionsHaveTheirUsualValues) {
  EXPECT_EQ(value_of(clamp(7, 0, 5)), 5);
  EXPECT_EQ(value_of(clamp(-7, 0, 5)), 0);
  EXPECT_EQ(value_of(abs(Expr(-3))), 3);
  EXPECT_EQ(value_of(sigmoid(0.0)), 0.5);
  EXPECT_DOUBLE_EQ(value_of(log(exp(Expr(2)))), 2);
  EXPECT_DOUBLE_EQ(value_of(sin(Expr(1)) / cos(Expr(1))), std::tan(1.0));
  EXPECT_EQ(value_of(!(Expr(1) >= 2) && (Expr(1) != 1 || Expr(2) > 1)), 1);
}

TEST_F(Language, ZeroTimesInfinityIsNotFoldedAway) {
  EXPECT_TRUE(std::isnan(evaluate(x * 0.0, {{"x", kInfinity}})));
}

TEST_F(Language, TreesAreComparedByStructure) {
  EXPECT_TRUE((i + 1).same(Axis("i", symbol("n")) + 1));
  EXPECT_FALSE((i + 1).same(1 + i));
  EXPECT_FALSE(i.same(Axis("i", 4)));
  EXPECT_FALSE(Expr(1).same(1.0));
}

TEST_F(Language, AReductionBindsItsAxisAndARaggedAxisBringsItsParent) {
  EXPECT_EQ(to_string(sum(j, i * j).free_axes()), "i");
  EXPECT_EQ(to_string(softmax(j, i * j).free_axes()), "i, j");
  EXPECT_EQ(to_string(softmax(j, i * j).lse().free_axes()), "i");
  const Axis r("r", i + 1);
  EXPECT_EQ(to_string(r.free_axes()), "i, r");
  EXPECT_EQ(to_string(sum(r, r).free_axes()), "i");
}

TEST_F(Language, PrintingKeepsOnlyTheParenthesesThatMatter) {
  EXPECT_EQ(to_string((i + j) * n - i * j), "(i + j) * n - i * j");
  EXPECT_EQ(to_string(i - (j - n)), "i - (j - n)");
  EXPECT_EQ(to_string(-(i + 1) % 2), "-(i + 1) % 2");
  EXPECT_EQ(to_string((i < j || j > n) && !(i == 0)), "(i < j || n < j) && !(i == 0)");
  EXPECT_EQ(to_string(round_to(DType::F16, x / 0.5)), "round_to(f16, x / 0.5)");
  EXPECT_EQ(to_string(softmax(j, x, j <= i, 1.5)), "softmax(j: x where j <= i with sink 1.5)");
}

TEST_F(Language, SubstitutionLeavesABoundAxisAlone) {
  EXPECT_EQ(to_string(substitute(j + sum(j, i * j), {{i, 2}, {j, 3}})),
            "to_real(3) + sum(j: to_real(2 * j))");
}

TEST_F(Language, SubstitutionRenamesABoundAxisThatWouldCaptureTheReplacement) {
  const Axis renamed("j2", n);
  EXPECT_TRUE(substitute(sum(j, i * j), {{i, j}}).same(sum(renamed, j * renamed)));
}

TEST_F(Language, ARenamedAxisDoesNotCaptureOneThatWasFree) {
  const Axis taken("j2", n);
  EXPECT_EQ(to_string(substitute(sum(j, i * j + taken), {{i, j}}).free_axes()), "j, j2");
}

TEST_F(Language, WalksMeetASharedSubtreeOnce) {
  Expr doubled = x;
  for (int level = 0; level < 100; ++level) doubled = doubled + doubled;
  int met = 0;
  visit(substitute(doubled, {{x, 1.0}}), [&](const Expr&) { return ++met > 0; });
  EXPECT_EQ(met, 101);
}

TEST_F(Language, MismatchedTypesAreRefused) {
  EXPECT_REFUSED((i < j) + 1, "'i < j' is a condition, not a number");
  EXPECT_REFUSED(exp(i < j), "use select() or to_real()");
  EXPECT_REFUSED(x % 2, "an operand of % must be an integer, but 'x' is a real");
  EXPECT_REFUSED(i && j < n, "an operand of && or || must be a condition, but 'i' is an integer");
  EXPECT_REFUSED(!x, "the operand of ! must be a condition");
  EXPECT_REFUSED(select(i, 1, 2), "a condition must be a condition, but 'i' is an integer");
  EXPECT_REFUSED(sum(i, x, x), "a mask must be a condition");
  EXPECT_REFUSED(Axis("k", x), "an extent must be an integer");
  EXPECT_REFUSED(round_to(DType::I8, x), "round_to() needs a float type, not i8");
}

TEST_F(Language, MeaninglessExpressionsAreRefused) {
  EXPECT_REFUSED(sum(i, Axis("r", i)), "'i' is reduced while 'r', whose extent depends on it, is still free");
  EXPECT_REFUSED(softmax(j, x, true, j), "a sink has no position, but 'j' depends on 'j'");
  EXPECT_REFUSED(Expr() + 1, "used before it is given a value");
  EXPECT_REFUSED(n + (int64_t{1} << 60), "past 2^53");
  EXPECT_REFUSED(value_of(n), "'n' has no value here");
  EXPECT_REFUSED(value_of(i), "'i' must depend on dimensions and parameters alone");
}

TEST_F(Language, NamesMustBePlainIdentifiers) {
  for (const std::string name : {"", "1a", "_a", "a_", "a__b", "a b", "a;"}) {
    EXPECT_REFUSED(Axis(name, 1), "'" + name + "' cannot name an axis");
  }
  EXPECT_REFUSED(Axis(std::string(65, 'a'), 1), "up to 64 letters");
}

/// A spec with one input, and an output that is not yet defined.
struct Draft {
  explicit Draft(Config config = {}) : s("draft", std::move(config)) {}

  Algorithm finish() const {
    out(i) = x(i);
    return s.finish();
  }

  Spec s;
  Axis i{"i", s.dim("n", 4)};
  Input x = s.input("x", {i});
  Func out = s.output("out", x.dtype(), {i});
};

Config described(const std::string& input, InputInfo info) { return {.inputs = {{input, std::move(info)}}}; }

TEST(Specs, OptionsDecideWhatIsBuilt) {
  Draft d({.options = {{"n", "9"}, {"dtype", "f64"}, {"on", true}, {"mode", "b"}, {"gain", "2.5"}}});
  EXPECT_TRUE(d.s.flag("on"));
  EXPECT_FALSE(d.s.flag("off"));
  EXPECT_EQ(d.s.choice("mode", {"a", "b"}), "b");
  EXPECT_FALSE(d.s.optional_param("cap", Type::Real));
  EXPECT_FALSE(d.s.optional_input("bias", {d.i}));
  d.s.param("gain", 1.0);
  d.s.func("half", {d.i})(d.i) = d.x(d.i) / 2;
  const Algorithm algorithm = d.finish();
  EXPECT_TRUE(algorithm.dims[0].given && algorithm.dims[0].example.is(9));
  EXPECT_TRUE(algorithm.params[0].value.is(2.5));
  EXPECT_EQ(algorithm.find_func("half")->dtype, DType::F64);
}

TEST(Specs, AnOutputMayBeNamedAfterItsFlag) {
  Draft d({.options = {{"twice", true}}});
  if (d.s.flag("twice")) d.s.output("twice", DType::F32, {d.i})(d.i) = 2 * d.x(d.i);
  EXPECT_EQ(d.finish().outputs().size(), 2);
  EXPECT_REFUSED(d.s.func("twice", {}), "uses the name 'twice' twice");
}

TEST(Specs, ABroadcastInputLosesTheAxesThatTheCallerLeavesOut) {
  Draft d(described("bias", {.shape = Shape{1, 4}}));
  const Axis j("j", 2);
  const Input bias = d.s.input("bias", {j, j, d.i}, {.broadcast = true});
  EXPECT_EQ(to_string(bias(j, j, d.i)), "bias(0, i)");
}

TEST(Specs, TheSignatureAndDefinitionsPrintReadably) {
  Draft d;
  const Input length =
      d.s.input("length", {}, {.types = index_types(), .domain = Domain::length(d.i.extent())});
  const Axis j("j", length());
  d.out.pad(-1)(j) = sum(d.i, d.x(d.i), d.i <= j);
  const Algorithm algorithm = d.s.finish();
  EXPECT_THAT(print_signature(algorithm), HasSubstr("inputs\n  x: f32[n]\n  length: i32[], from 0 to n\n"));
  EXPECT_EQ(
      print_definitions(algorithm),
      "axis j < length()\naxis i < n\nsum0(j) = sum(i: x(i) where i <= j)\nout(j) = sum0(j), elsewhere -1\n");
}

TEST(Specs, BadIndicesAreRefused) {
  const Draft d;
  EXPECT_REFUSED(d.x(d.i, d.i), "'x' has 1 axes, but is given 2 indices");
  EXPECT_REFUSED(d.out(0.5), "'out' is indexed by '0.5', which is not an integer");
}

TEST(Specs, BadDefinitionsAreRefused) {
  Draft d;
  const Func early = d.s.func("early", {d.i});
  const Func late = d.s.func("late", {d.i});
  early(d.i) = d.x(d.i);
  EXPECT_REFUSED(early(d.i) = 0, "'early' is defined twice");
  EXPECT_REFUSED(d.out(d.i) = late(d.i), "'late' is read before it is defined");
  EXPECT_REFUSED(d.out(d.i) = d.x(Axis("j", 2)),
                 "'out' uses the axis 'j', which neither indexes it nor is reduced");
  EXPECT_REFUSED(d.out(d.i) = sum(Axis("j", to_int(early(0))), 1),
                 "the extent of 'j' may read inputs, but no funcs");
  EXPECT_REFUSED(d.out.recompute(), "'out' is an output, so it is always stored");
  EXPECT_REFUSED(d.finish(), "'late' is declared but never defined");
}

TEST(Specs, AFuncCannotBeDefinedAsItself) {
  const Draft d;
  EXPECT_REFUSED(d.out(d.i) = d.out(d.i) + 1, "'out' is read before it is defined");
  EXPECT_REFUSED(d.out(d.i) = d.out(d.i), "'out' is read before it is defined");
}

TEST(Specs, BadDeclarationsAreRefused) {
  Draft d;
  EXPECT_REFUSED(Spec("my spec", {}), "'my spec' cannot name a spec");
  EXPECT_REFUSED(Spec("idle", {}).finish(), "the spec 'idle' has no output");
  EXPECT_REFUSED(d.s.flag("x"), "the spec 'draft' uses the name 'x' twice");
  EXPECT_REFUSED(d.s.dim("m", d.i),
                 "the example of 'm' is 'i', but it may use only dimensions and parameters");
  EXPECT_REFUSED(d.s.param("a", d.x(0)), "the default of 'a' is 'x(0)'");
  EXPECT_REFUSED(d.s.param("b", true), "the option 'b' is a switch: declare it with flag()");
  EXPECT_REFUSED(d.s.choice("c", {}), "the option 'c' has nothing to choose from");
  EXPECT_REFUSED(d.s.input("d", Exprs(9, 1)), "'d' has 9 axes; the limit is 8");
  EXPECT_REFUSED(d.s.input("e", {1.5}), "an extent of 'e' is '1.5', not an integer");
  EXPECT_REFUSED(d.s.input("f", {d.i + 1}), "an extent of 'f' is 'i + 1', but it may use only");
  EXPECT_REFUSED(d.s.input("g", {1}, {.types = {}}), "'g' accepts no type");
  EXPECT_REFUSED(d.s.output("h", DType::I8, {1}), "the output 'h' has the type i8");
  EXPECT_REFUSED(d.s.require(1, ""), "the requirement '1' is not a condition");
  EXPECT_REFUSED(d.s.require(d.i < 2, ""), "a requirement of 'draft' is 'i < 2'");
}

TEST(Specs, BadDomainsAreRefused) {
  Draft d;
  const Axis j("j", 2);
  const Domain index = Domain::index(3);
  EXPECT_REFUSED(d.s.input("a", {j}, {.domain = Domain::length(j)}), "a limit of 'a' is 'j'");
  EXPECT_REFUSED(d.s.input("b", {j, j}, {.domain = Domain::offsets(3)}),
                 "'b' holds offsets, so it must have one axis");
  EXPECT_REFUSED(d.s.input("c", {j}, {.domain = index.only({d.i}, true)}),
                 "must name one whole axis for each");
  EXPECT_REFUSED(d.s.input("d", {j}, {.domain = index.only({j}, d.i < 1)}), "the domain of 'd' uses 'i'");
}

TEST(Specs, ACallersMistakesAreRefusedByName) {
  EXPECT_REFUSED(Draft({.options = {{"n", -1}}}), "'n' is -1, but it must be from 0 to 2^48");
  EXPECT_REFUSED(Draft({.options = {{"nn", 1}}}).finish(), "unknown option 'nn'; did you mean 'n'?");
  EXPECT_REFUSED(Draft({.options = {{"mode", "c"}}}).s.choice("mode", {"a", "b"}), "'mode' value 'c'",
                 "known: a, b");
  EXPECT_REFUSED(Draft(described("y", {})).finish(), "unknown input 'y'", "known: x");
  EXPECT_REFUSED(Draft(described("x", {DType::I8})),
                 "'x' has the type i8, but it must be f32 or f16 or bf16 or f64");
  EXPECT_REFUSED(Draft({.complete = true}).finish(), "draft needs the input 'x', of shape [n]");
  Config disagreeing = described("x", {DType::F32});
  disagreeing.options["dtype"] = "f16";
  EXPECT_REFUSED(Draft(disagreeing).finish(), "'dtype' is f16, but 'x' has the type f32");
}

TEST(Schedules, TextRoundTrips) {
  const Schedule schedule{.lanes = Lanes::Width, .tile_stream = 64, .splits = 8, .batch_invariant = false};
  EXPECT_EQ(to_string(schedule), "batch_invariant=false lanes=width splits=8 tile_stream=64");
  EXPECT_EQ(Schedule::parse(to_string(schedule)), schedule);
  EXPECT_EQ(Schedule::parse(" "), Schedule());
}

TEST(Schedules, AFallbackFillsOnlyTheOpenChoices) {
  const Schedule fallback{.lanes = Lanes::Rows, .tile_rows = 64, .splits = 4};
  EXPECT_EQ(to_string(Schedule{.tile_rows = 8}.over(fallback)), "lanes=rows splits=4 tile_rows=8");
  EXPECT_EQ(to_string(Schedule{.split_length = 9}.over(fallback)), "lanes=rows split_length=9 tile_rows=64");
}

TEST(Schedules, BadChoicesAreRefused) {
  EXPECT_REFUSED(Schedule::parse("split=2"), "unknown schedule choice 'split'; did you mean 'splits'?");
  EXPECT_REFUSED(Schedule::parse("lanes=row"), "unknown 'lanes' value 'row'; did you mean 'rows'?");
  EXPECT_REFUSED(Schedule::parse("splits"), "'splits' must have the form KEY=VALUE");
  EXPECT_REFUSED(Schedule::parse("splits=0"), "'splits' is 0, but it must be from 1 to 65536");
  EXPECT_REFUSED(Schedule::parse("tile_rows=1025"), "'tile_rows' is 1025, but it must be from 1 to 1024");
  EXPECT_REFUSED(Schedule::parse("splits=2 split_length=8"), "both say how to split");
}

TEST(OptionValues, TextIsAcceptedWhereItSpellsTheWantedType) {
  EXPECT_TRUE(as_bool("a", "True"));
  EXPECT_FALSE(as_bool("a", int64_t{0}));
  EXPECT_EQ(as_int("a", "+12"), 12);
  EXPECT_EQ(as_int("a", "1e3"), 1000);
  EXPECT_EQ(as_int("a", "-9223372036854775807"), -INT64_MAX);
  EXPECT_EQ(as_real("a", "-.5"), -0.5);
  EXPECT_EQ(as_real("a", int64_t{3}), 3);
}

TEST(OptionValues, OtherValuesAreRefusedByName) {
  EXPECT_REFUSED(as_bool("causal", "maybe"), "'causal' is 'maybe', but it must be true or false");
  for (const Option& value :
       {Option(1.5), Option(true), Option(""), Option("3x"), Option("1e30"), Option("nan")}) {
    EXPECT_REFUSED(as_int("heads", value),
                   "'heads' is '" + to_string(value) + "', but it must be an integer");
  }
  for (const Option& value :
       {Option(kInfinity), Option("nan"), Option("1e999"), Option("big"), Option(false)}) {
    EXPECT_REFUSED(as_real("scale", value), "'scale' is", "but it must be a finite number");
  }
}

}  // namespace
}  // namespace attnc
