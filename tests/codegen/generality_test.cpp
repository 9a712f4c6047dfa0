#include <fmt/format.h>

#include "support/draws.h"
#include "support/errors.h"
#include "support/gradients.h"
#include "variants.h"

namespace attnc::testing {
namespace {

class UserVariant : public ::testing::TestWithParam<std::string> {
 protected:
  /// At the example's size, and with each run-time dimension at 1 and at 0.
  static void check(std::string_view schedule) {
    const Variant& variant = user_variant(GetParam());
    const Settings settings{Schedule::parse(schedule), native_target()};
    expect_reference(variant, settings);
    const Algorithm algorithm = variant.instantiate({});
    for (const DimDecl& dim : algorithm.dims) {
      for (int64_t extent = 0; extent < 2 && !dim.comptime; ++extent) {
        SCOPED_TRACE(fmt::format("{} = {}", dim.name, extent));
        expect_reference(variant, settings, {{dim.name, extent}});
      }
    }
  }
};

TEST_P(UserVariant, MatchesTheReferenceWithRowsAlongTheLanes) {
  check("lanes=rows tile_rows=16 tile_stream=20 splits=1");
}

TEST_P(UserVariant, MatchesTheReferenceWithTheWidthAlongTheLanesAndSplit) {
  check("lanes=width tile_rows=5 tile_stream=7 tile_columns=16 splits=3");
}

TEST_P(UserVariant, HasGradientsThatMatchFiniteDifferences) {
  expect_slopes(with_all_gradients(user_variant(GetParam())));
}

TEST_P(UserVariant, HasBackwardKernelsThatMatchTheReference) {
  expect_reference(with_all_gradients(user_variant(GetParam())), {.target = native_target()});
}

std::vector<std::string> user_variant_names() {
  std::vector<std::string> names;
  for (const Variant& variant : user_variants()) names.push_back(variant.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(All, UserVariant, ::testing::ValuesIn(user_variant_names()),
                         [](const auto& test) { return test.param; });

TEST(Property, UserVariantsMatchTheReferenceInAnyTypeAndSchedule) {
  for_each_seed(12, [](uint64_t seed) {
    Dice dice(seed);
    const Variant variant = dice.among(user_variants());
    const std::string dtype(to_string(dice.among(float_types())));
    const Settings settings = draw_settings(dice);
    announce(seed, variant.name + " in " + dtype, settings);
    expect_reference(variant, settings, {{"dtype", dtype}});
  });
}

// Names.

TEST(Names, KeywordsAndGeneratedNamesServeAsAnyName) {
  const Variant awkward{"class", "", [](Spec& s) {
                          const Axis h("h", s.comptime("int", 4));
                          const Axis g("h_group", 2);
                          const Axis i("for", s.dim("real", 21));
                          const Axis j("row", s.dim("row", 30));
                          const Axis d("down", s.comptime("kLanes", 9));
                          const Axis e("across", s.comptime("splits", 5));
                          const Input q = s.input("load", {g, h, i, d});
                          const Input k = s.input("args", {2, j, d});
                          const Input v = s.input("acc", {g, j, e});
                          const Expr score = sum(d, q(g, h, i, d) * k(h / 2, j, d)) * s.param("exp", 0.3);
                          const Softmax p = softmax(j, score, j <= i + s.param("NULL", 2));
                          s.output("tiles", q.dtype(), {g, h, i, e})(g, h, i, e) = sum(j, p * v(g, j, e));
                          s.output("peak", q.dtype(), {g, h, i})(g, h, i) = p.lse();
                        }};
  expect_reference(awkward, {Schedule::parse("lanes=mixed splits=2"), native_target()});
}

// Rankings.

Variant positions_of_largest(int64_t k, DType dtype = DType::I32) {
  return {"largest", "", [=](Spec& s) {
            const Axis r("r", s.dim("rows", 3)), c("c", s.dim("columns", 70)), n("n", k);
            const Input x = s.input("x", {r, c});
            s.output("at", dtype, {r, n})(r, n) = top_k(c, x(r, c), n, c != 1);
          }};
}

TEST(TopK, GivesTheLargestFirstTheEarliestAmongTiesAndMinusOneForTheRest) {
  std::vector<double> x(2 * 70, 1);
  x[1] = x[69] = x[33] = 7;
  x[50] = kInfinity;
  std::fill(x.begin() + 70, x.end(), -kInfinity);
  x[70 + 5] = kNaN;
  x[70 + 40] = -3e38;
  const Tensors inputs = {{"x", Tensor::of(DType::F32, {2, 70}, x)}};
  for (const char* schedule : {"lanes=rows tile_stream=16 splits=1", "lanes=width tile_stream=16 splits=3"}) {
    const Settings settings{Schedule::parse(schedule), native_target()};
    EXPECT_EQ(Kernel(positions_of_largest(5), {}, settings)(inputs).at("at").values(),
              std::vector<double>({50, 33, 69, 0, 2, 40, -1, -1, -1, -1}))
        << schedule;
    EXPECT_EQ(Kernel(positions_of_largest(1, DType::I64), {}, settings)(inputs).at("at").values(),
              std::vector<double>({50, 40}))
        << schedule;
  }
}

TEST(TopK, RanksASumOverHeadsWithNoScoresInMemory) {
  const Variant indexer{"indexer", "", [](Spec& s) {
                          const Expr length = s.dim("length", 70);
                          const Axis h("h", 3), i("i", length), j("j", length), d("d", 16), n("n", 20);
                          const Input q = s.input("q", {i, h, d}), k = s.input("k", {j, d}),
                                      weight = s.input("weight", {i, h});
                          const Expr score = sum(h, weight(i, h) * max(sum(d, q(i, h, d) * k(j, d)), 0));
                          s.output("at", DType::I32, {i, n})(i, n) = top_k(j, score, n, j <= i);
                        }};
  const Settings settings{.target = native_target()};
  expect_reference(indexer, settings);
  EXPECT_EQ(Planner(Problem::example(indexer, {}), settings).plan().pipeline.stages.size(), 1);
}

TEST(TopK, RefusesWhatItCannotHoldExactly) {
  EXPECT_REFUSED(Problem::example(positions_of_largest(2), {{{"columns", (1 << 24) + 1}}}),
                 "at most 2^24 positions");
  const Variant open_ended{"open_ended", "", [](Spec& s) {
                             const Axis c("c", s.dim("columns", 9));
                             s.output("at", DType::I32, {})() =
                                 top_k(c, s.input("x", {c})(c), s.dim("k", 2))(0);
                           }};
  EXPECT_REFUSED(open_ended.instantiate({}), "'k'", "only compile-time dimensions");
  const Variant counted{"counted", "", [](Spec& s) { s.output("n", DType::I32, {})() = 3; }};
  EXPECT_REFUSED(counted.instantiate({}), "the output 'n' has the type i32", "unless it is a top_k()");
  EXPECT_REFUSED(with_gradients(positions_of_largest(2), {"x"}).instantiate({}), "'x' has no gradient");
}

// Functions and conversions.

/// Applies `function` to each element of `x`, in the precision of `result`.
std::vector<double> map(const std::function<Expr(const Expr&)>& function, const Tensor& x, DType result,
                        const std::string& target = native_target()) {
  const Variant variant{"map", "", [&](Spec& s) {
                          const Axis n("n", s.dim("count", 1));
                          const Input input = s.input("x", {n}, {.types = {x.dtype()}});
                          s.output("y", result, {n})(n) = function(input(n));
                        }};
  return Kernel(variant, {}, {.target = target})({{"x", x}}).at("y").values();
}

double rounded(DType dtype, double value) { return Tensor::of(dtype, {}, {value}).values()[0]; }

bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// Both signs of some values at every exponent, the denormal ones included, and of an even sweep to 800.
Tensor whole_range(DType dtype) {
  std::vector<double> values = {0, kInfinity, kNaN, std::numeric_limits<float>::max(),
                                std::numeric_limits<double>::max()};
  for (int exponent = -1074; exponent < 1024; ++exponent) {
    for (const double fraction : {1.0, 1.0001, 1.2345, 1.4142, 1.4143, 1.777, 1.9999})
      values.push_back(std::ldexp(fraction, exponent));
  }
  for (int n = 0; n < 20000; ++n) values.insert(values.end(), {n * 0.04001, n * 0.000101});
  for (size_t n = 0, count = values.size(); n < count; ++n) values.push_back(-values[n]);
  return Tensor::of(dtype, {std::ssize(values)}, values);
}

struct Function {
  const char* name;
  Expr (*ours)(const Expr&);
  long double (*exact)(long double);
  /// The error allowed, in units of the type's epsilon, and how much that grows with the argument.
  double units;
  double units_per_argument = 0;
};

long double exact_softplus(long double x) { return std::max(x, 0.0L) + log1pl(expl(-fabsl(x))); }

TEST(Functions, AreAccurateOverTheirWholeRange) {
  // Rounding the argument of exp already moves the result by half a unit for each unit of that argument.
  const Function functions[] = {{"exp", exp, expl, 8, 1},
                                {"log", log, logl, 4},
                                {"tanh", tanh, tanhl, 8},
                                {"sqrt", sqrt, sqrtl, 1},
                                {"log1p", log1p, log1pl, 4},
                                {"expm1", expm1, expm1l, 8, 1},
                                {"erf", erf, erfl, 4},
                                {"softplus", softplus, exact_softplus, 10, 1},
                                {"log of sigmoid", [](const Expr& x) { return log(sigmoid(x)); },
                                 [](long double x) { return -exact_softplus(-x); }, 10, 1},
                                {"power of 1.5", [](const Expr& x) { return pow(1.5, x); },
                                 [](long double x) { return powl(1.5, x); }, 4},
                                {"to the power -5", [](const Expr& x) { return pow(x, -5); },
                                 [](long double x) { return powl(x, -5); }, 4}};
  for (const DType dtype : {DType::F32, DType::F64}) {
    const double epsilon = dtype == DType::F32 ? 0x1p-23 : 0x1p-52;
    const double smallest = dtype == DType::F32 ? 0x1p-149 : 0x1p-1074;
    const Tensor x = whole_range(dtype);
    const std::vector<double> arguments = x.values();
    for (const Function& function : functions) {
      for (const std::string& target : {native_target(), runnable_targets().back()}) {
        const std::vector<double> found = map(function.ours, x, dtype, target);
        for (size_t n = 0; n < found.size(); ++n) {
          const auto wanted = static_cast<double>(function.exact(arguments[n]));
          if (same(found[n], rounded(dtype, wanted))) continue;
          const double units = function.units + function.units_per_argument * std::abs(arguments[n]);
          if (std::abs(found[n] - wanted) <= units * epsilon * std::abs(wanted) + smallest) continue;
          ADD_FAILURE() << fmt::format("{}({}) in {} on {} is {}, not {}", function.name, arguments[n],
                                       to_string(dtype), target, found[n], wanted);
          break;
        }
      }
    }
  }
}

/// The gradient of the sum of `function` over the elements of `x`.
std::vector<double> slopes(const std::function<Expr(const Expr&)>& function, const std::vector<double>& x) {
  const Variant variant{"map", "", [&](Spec& s) {
                          const Axis n("n", s.dim("count", 1));
                          const Input input = s.input("x", {n});
                          s.output("y", DType::F32, {n})(n) = function(input(n));
                        }};
  const Shape shape = {std::ssize(x)};
  const Tensors inputs = {{"x", Tensor::of(DType::F32, shape, x)},
                          {"grad_y", Tensor::of(DType::F32, shape, std::vector(x.size(), 1.0))}};
  return Kernel(with_gradients(variant, {"x"}), {}, {.target = native_target()})(inputs)
      .at("grad_x")
      .values();
}

TEST(Functions, HaveFiniteSlopesWhereTheirPartsOverflow) {
  using Values = std::vector<double>;
  EXPECT_EQ(slopes([](const Expr& x) { return log(sigmoid(x)); }, {-1000, 0, 1000}), Values({1, 0.5, 0}));
  EXPECT_EQ(slopes([](const Expr& x) { return log(1 - sigmoid(x)); }, {-1000, 0, 1000}),
            Values({0, -0.5, -1}));
  EXPECT_EQ(slopes([](const Expr& x) { return pow(x, 4); }, {-2, 0, 10}), Values({-32, 0, 4000}));
  EXPECT_EQ(slopes([](const Expr& x) { return pow(0.0, x); }, {0.5, 2}), Values({0, 0}));
}

TEST(Functions, StopGradientKeepsTheValueAndDropsTheSlope) {
  const auto function = [](const Expr& x) { return x * stop_gradient(x * x); };
  EXPECT_EQ(map(function, Tensor::of(DType::F32, {2}, {2, -3}), DType::F32), std::vector<double>({8, -27}));
  EXPECT_EQ(slopes(function, {2, -3}), std::vector<double>({4, 9}));
}

TEST(Functions, OfBitsFollowTwosComplement) {
  const Tensor x = Tensor::of(DType::I32, {3}, {-7, 5, 70});
  const auto of = [&](const std::function<Expr(const Expr&)>& function) {
    return map(function, x, DType::F64);
  };
  EXPECT_EQ(of([](const Expr& n) { return ((n & 12) | 1) ^ ~n; }), std::vector<double>({15, -1, -68}));
  EXPECT_EQ(of([](const Expr& n) { return (n >> 1) + (1 << n); }), std::vector<double>({-4, 34, 35}));
  EXPECT_EQ(of([](const Expr& n) { return -64 >> n; }), std::vector<double>({-1, -2, -1}));
}

Tensor every_value_of(DType dtype) {
  Tensor x = Tensor::empty(dtype, {int64_t{1} << (8 * size_of(dtype))});
  for (int64_t n = 0; n < x.size(); ++n) {
    if (size_of(dtype) == 1) static_cast<uint8_t*>(x.data())[n] = n;
    if (size_of(dtype) == 2) static_cast<uint16_t*>(x.data())[n] = n;
  }
  return x;
}

/// Each value of a narrow type, the tie above it, and that tie's neighbours in f32.
Tensor around_every_tie(DType narrow) {
  const std::vector<double> exact = every_value_of(narrow).values();
  std::vector<double> values = {65519.996, 65520, -65520, 464, 465, 1e-45, 3.4e38, -3.4e38, kInfinity};
  for (size_t n = 0; n + 1 < exact.size(); ++n) {
    const auto tie = static_cast<float>((exact[n] + exact[n + 1]) / 2);
    values.insert(values.end(), {exact[n], tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)});
  }
  return Tensor::of(DType::F32, {std::ssize(values)}, values);
}

::testing::AssertionResult are_rounded(const std::vector<double>& found, const Tensor& x, DType dtype) {
  const std::vector<double> given = x.values();
  const std::vector<double> wanted = Tensor::of(dtype, x.shape(), given).values();
  const auto n = std::ranges::mismatch(found, wanted, same).in1 - found.begin();
  if (n == x.size()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << fmt::format("{} gives {}, not {}", given[n], found[n], wanted[n]);
}

Expr unchanged(const Expr& x) { return x; }

TEST(Conversions, LoadEveryNarrowValueExactly) {
  for (const std::string& target : runnable_targets()) {
    for (const DType dtype : {DType::F16, DType::BF16, DType::F8, DType::E5M2, DType::I8}) {
      const Tensor x = every_value_of(dtype);
      EXPECT_TRUE(are_rounded(map(unchanged, x, DType::F32, target), x, DType::F32))
          << to_string(dtype) << " on " << target;
    }
  }
}

TEST(Conversions, StoreToTheNearestEvenValue) {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    const Tensor x = around_every_tie(dtype);
    for (const std::string& target : runnable_targets())
      EXPECT_TRUE(are_rounded(map(unchanged, x, dtype, target), x, dtype))
          << to_string(dtype) << " on " << target;
  }
}

TEST(Conversions, RoundToEveryTypeInEitherPrecision) {
  for (const DType dtype : {DType::F16, DType::BF16, DType::F8, DType::E5M2, DType::F32, DType::F64}) {
    const Tensor x = size_of(dtype) <= 2 ? around_every_tie(dtype) : whole_range(DType::F32);
    for (const DType real : {DType::F32, DType::F64}) {
      const auto round = [&](const Expr& value) { return round_to(dtype, value); };
      EXPECT_TRUE(are_rounded(map(round, x, real), x, dtype))
          << to_string(dtype) << " in " << to_string(real);
    }
  }
  const Tensor wide = whole_range(DType::F64);
  const auto narrow = [](const Expr& value) { return round_to(DType::F32, value); };
  EXPECT_TRUE(are_rounded(map(narrow, wide, DType::F64), wide, DType::F32));
}

}  // namespace
}  // namespace attnc::testing
