#include "attnc/dsl/reference.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "attnc/specs/catalogue.h"
#include "support/errors.h"

namespace attnc {
namespace {

using ::testing::DoubleEq;
using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::IsNan;
using ::testing::Pointwise;
using Values = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kLog2 = std::numbers::ln2;

Tensor integers(const Values& values) { return Tensor::of(DType::I32, {std::ssize(values)}, values); }

/// A spec whose inputs are declared together with their values.
class Oracle : public ::testing::Test {
 protected:
  Input given(const std::string& name, const Tensor& tensor, const Domain& domain = {}) {
    inputs.emplace(name, tensor);
    const Exprs shape(tensor.shape().begin(), tensor.shape().end());
    return s.input(name, shape, {.types = {tensor.dtype()}, .domain = domain});
  }
  Input given(const std::string& name, const Values& values) {
    return given(name, Tensor::of(DType::F64, {std::ssize(values)}, values));
  }
  Func output(int64_t extent) { return s.output("out", DType::F32, {extent}); }
  Values run() { return Reference(s.finish(), {}, inputs).outputs().at("out").values(); }

  Values list(const Exprs& entries) {
    const Axis which("which", entries.size());
    Expr chosen = 0.0;
    for (size_t n = 0; n < entries.size(); ++n) chosen = select(which == n, entries[n], chosen);
    output(std::ssize(entries))(which) = chosen;
    return run();
  }

  Spec s{"example", {}};
  Tensors inputs;
  const Axis i{"i", 3};
  const Axis j{"j", 3};
};

TEST_F(Oracle, AReadOutsideATensorGivesZero) {
  const Input x = given("x", {1, 2, 3});
  const Func padded = s.func("padded", {3}).pad(7);
  padded(0) = 5;
  EXPECT_THAT(
      list({x(-1), x(2), x(3), x(Expr(kMaxElements) * kMaxElements), padded(0), padded(2), padded(3)}),
      ElementsAre(0, 3, 0, 0, 5, 7, 0));
}

TEST_F(Oracle, ReductionsSkipWhatTheirMaskHides) {
  const Input x = given("x", {2, kNan, 5});
  EXPECT_THAT(
      list({sum(j, x(j), j != 1), max_over(j, x(j), j != 1), max_over(j, x(j)), max_over(j, x(j), false)}),
      ElementsAre(7, 5, IsNan(), -kInfinity));
}

TEST_F(Oracle, ANegativeExtentIsEmpty) {
  output(3)(i) = sum(Axis("r", 2 * i - 1), 1);
  EXPECT_THAT(run(), ElementsAre(0, 1, 3));
}

TEST_F(Oracle, AnInnerReductionMayReuseAnOuterAxis) {
  const Input x = given("x", {1, 2, 4});
  output(3)(i) = x(i) * sum(i, x(i) * sum(i, x(i))) + x(i);
  EXPECT_THAT(run(), ElementsAre(50, 100, 200));
}

TEST_F(Oracle, BranchesThatAreNotTakenCostNothing) {
  const Expr dear = sum(Axis("r", 1000), 1);
  output(3)(i) = select(i < 9 || dear > 0, sum(j, dear, i > 9 && dear > 0), dear);
  Reference reference(s.finish(), {}, {});
  EXPECT_THAT(reference.outputs().at("out").values(), ElementsAre(0, 0, 0));
  EXPECT_EQ(reference.steps(), 9);
}

TEST_F(Oracle, ASinkTakesItsShareOnce) {
  const Softmax p = softmax(j, given("x", {0, kLog2, 9})(j), j < 2, std::log(5.0));
  EXPECT_THAT(list({sum(j, p, j == 0), sum(j, p, j == 1), sum(j, p), p.max(), p.sum(), p.lse()}),
              Pointwise(DoubleEq(), {0.125, 0.25, 0.375, std::log(5.0), 1.6, std::log(8.0)}));
}

TEST_F(Oracle, AnEmptyRowWeighsNothing) {
  const Softmax masked = softmax(j, 1, false);
  const Softmax sunk = softmax(j, -kInfinity);
  EXPECT_THAT(list({sum(j, masked), masked.lse(), sum(j, sunk), sunk.max(), sunk.sum(),
                    softmax(j, 1, false, 2).lse()}),
              ElementsAre(0, -kInfinity, 0, -kInfinity, 0, 2));
}

TEST_F(Oracle, OnlyAScoreOfMinusInfinityWeighsZero) {
  output(3)(j) = softmax(j, given("x", {-1e300, -kInfinity, -1e300})(j));
  EXPECT_THAT(run(), ElementsAre(0.5, 0, 0.5));
}

TEST_F(Oracle, NanReachesAResultOnlyFromAVisiblePosition) {
  const Input x = given("x", {3, 3, kNan});
  output(3)(i) = sum(j, 2 * x(j) * softmax(j, x(j), j <= i));
  EXPECT_THAT(run(), ElementsAre(6, 6, IsNan()));
}

TEST_F(Oracle, ReadingAFuncGivesItsUnroundedValue) {
  const Func coarse = s.output("coarse", DType::BF16, {i});
  coarse(i) = 257 + i;
  output(3)(i) = coarse(2 - i) + i * 0.25;
  EXPECT_THAT(run(), ElementsAre(259, 258.25, 257.5));
}

TEST_F(Oracle, ARaggedDefinitionLeavesPadding) {
  const Axis r = ragged("r", given("offsets", integers({0, 2, 2, 3})), i);
  output(4).pad(-1)(r.packed()) = 10 * i + r;
  EXPECT_THAT(run(), ElementsAre(0, 1, 20, -1));
}

TEST_F(Oracle, AStoreOutsideAFuncIsDropped) {
  output(3).pad(-1)(2 * i - 1) = 5 + i;
  EXPECT_THAT(run(), ElementsAre(-1, 6, -1));
}

TEST_F(Oracle, ADefinitionMayRepeatAnAxisOrFallShort) {
  const Axis two("two", 2);
  s.output("out", DType::F32, {2, 2, 3})(two, two, Axis("r", 2)) = two + 1;
  EXPECT_THAT(run(), ElementsAre(1, 1, 0, 0, 0, 0, 0, 0, 0, 2, 2, 0));
}

TEST_F(Oracle, ResultsStayRightOnceTheMemoOverflows) {
  constexpr int64_t kCount = 600'000;
  const Axis r("r", kCount);
  output(3)(i) = sum(r, i + sum(Axis("once", 1), r));
  constexpr double kBase = kCount * (kCount - 1) / 2.0;
  EXPECT_THAT(run(), ElementsAre(kBase, kBase + kCount, kBase + 2 * kCount));
}

TEST_F(Oracle, AnyExpressionCanBeEvaluatedAtAPoint) {
  const Input x = given("x", {1, 2, 4});
  output(3)(i) = 0;
  Reference reference(s.finish(), {{"gain", 10}}, inputs);
  const Expr e = symbol("gain", Type::Real) * sum(j, x(j), j <= i);
  EXPECT_EQ(reference.value(e, {{i, 2}}), 70);
  EXPECT_EQ(reference.value(e, {{i, 1}}), 30);
  EXPECT_REFUSED(reference.value(e), "the axis 'i' has no position here");
  EXPECT_REFUSED(reference.element("other", {}), "example has no func 'other'");
}

TEST_F(Oracle, AFloatOutsideItsRangeIsRefused) {
  given("gate", Tensor::of(DType::F32, {3}, {-kInfinity, 0, kNan}), Domain::range(-kInfinity, 0.0));
  output(3)(i) = 0;
  EXPECT_REFUSED(check_domains(s.finish(), {}, inputs),
                 "'gate' has nan at [2], but it must be from -inf to 0");
}

/// A shipped spec, with the dimensions that its options give.
struct Shipped {
  Shipped(const std::string& name, const Options& options, Tensors given)
      : inputs(std::move(given)), algorithm(specs::find(name).instantiate(Config::of(options, inputs))) {
    for (const DimDecl& dim : algorithm.dims) symbols[dim.name] = evaluate(dim.example, symbols);
    for (const ParamDecl& param : algorithm.params) symbols[param.name] = evaluate(param.value, symbols);
  }

  Reference reference() const { return {algorithm, symbols, inputs}; }
  void check() const { check_domains(algorithm, symbols, inputs); }

  Tensors inputs;
  Algorithm algorithm;
  Symbols symbols;
};

Tensor wavy(const Shape& shape, double phase) {
  Values values(Tensor(DType::F64, shape, nullptr).size());
  for (size_t n = 0; n < values.size(); ++n) values[n] = std::sin(phase + static_cast<double>(n * n));
  return Tensor::of(DType::F64, shape, values);
}

TEST(OracleOnSpecs, SdpaMatchesAPlainLoop) {
  constexpr int64_t kBatch = 2, kHeads = 4, kQueries = 5, kKeys = 7, kWidth = 3;
  const Values lengths = {7, 3};
  const Tensor q = wavy({kBatch, kHeads, kQueries, kWidth}, 1);
  const Tensor k = wavy({kBatch, 2, kKeys, kWidth}, 2);
  const Tensor v = wavy({kBatch, 2, kKeys, kWidth}, 3);
  const Tensor bias = wavy({kQueries, kKeys}, 4);
  const Tensor slopes = wavy({kHeads}, 5);
  const Tensor sinks = wavy({kHeads}, 6);
  const Options options = {{"batch", kBatch},   {"heads", kHeads}, {"kv_heads", 2},
                           {"q_len", kQueries}, {"kv_len", kKeys}, {"key_dim", kWidth},
                           {"causal", true},    {"softcap", 2.0},  {"window_left", 3}};
  const Shipped sdpa("sdpa", options,
                     {{"q", q},
                      {"k", k},
                      {"v", v},
                      {"bias", bias},
                      {"alibi_slopes", slopes},
                      {"sinks", sinks},
                      {"kv_lengths", integers(lengths)}});
  Values out;
  Values lse;
  Shape row(3);
  do {
    const int64_t b = row[0], h = row[1], i = row[2];
    const int64_t position = i + static_cast<int64_t>(lengths[b]) - kQueries;
    double total = std::exp(sinks.get(Shape{h}));
    Values mixed(kWidth);
    for (int64_t j = std::max<int64_t>(position - 3, 0); j <= position; ++j) {
      double dot = 0;
      for (int64_t d = 0; d < kWidth; ++d) dot += q.get(Shape{b, h, i, d}) * k.get(Shape{b, h / 2, j, d});
      const double weight = std::exp(2 * std::tanh(dot / std::sqrt(kWidth) / 2) + bias.get(Shape{i, j}) -
                                     slopes.get(Shape{h}) * static_cast<double>(position - j));
      total += weight;
      for (int64_t e = 0; e < kWidth; ++e) mixed[e] += weight * v.get(Shape{b, h / 2, j, e});
    }
    for (const double sum : mixed) out.push_back(sum / total);
    lse.push_back(std::log(total));
  } while (advance(row, {kBatch, kHeads, kQueries}));

  const Tensors outputs = sdpa.reference().outputs();
  EXPECT_THAT(outputs.at("out").values(), Pointwise(DoubleNear(1e-14), out));
  EXPECT_THAT(outputs.at("lse").values(), Pointwise(DoubleNear(1e-14), lse));
}

TEST(OracleOnSpecs, ARowCostsOnlyItsOwnWorkWithEachScoreComputedOnce) {
  constexpr int64_t kKeys = 1000, kWidth = 16;
  const Tensor x = wavy({kKeys, kWidth}, 1);
  const Shipped sdpa("sdpa", {{"q_len", kKeys}, {"kv_len", kKeys}, {"key_dim", kWidth}},
                     {{"q", x}, {"k", x}, {"v", x}});
  Reference reference = sdpa.reference();
  for (int64_t e = 0; e < kWidth; ++e) reference.element("out", Shape{500, e});
  // Two contractions, and a softmax's two passes.
  EXPECT_EQ(reference.steps(), kKeys * (2 * kWidth + 2));
}

/// Two sequences on two pages of two slots. Keys are zero, so a query takes the mean of the values that it
/// sees.
Shipped paged(const Values& offsets, const Values& lengths, const Values& table, Options options = {}) {
  options.insert({{"batch", 2},
                  {"heads", 1},
                  {"key_dim", 1},
                  {"page_size", 2},
                  {"total_q", 3},
                  {"table_width", 2},
                  {"pages", 2}});
  return {"paged",
          options,
          {{"q", wavy({3, 1, 1}, 1)},
           {"q_offsets", integers(offsets)},
           {"k_pages", Tensor::of(DType::F32, {2, 2, 1, 1}, {0, 0, 0, 0})},
           {"v_pages", Tensor::of(DType::F32, {2, 2, 1, 1}, {1, kNan, 3, 8})},
           {"kv_lengths", integers(lengths)},
           {"page_table", Tensor::of(DType::I64, {2, 2}, table)}}};
}

TEST(OracleOnSpecs, PagedFollowsTheTableAndPadsTheLastRows) {
  const Tensors outputs = paged({0, 1, 2}, {3, 1}, {1, 0, 1, -1}).reference().outputs();
  EXPECT_THAT(outputs.at("out").values(), Pointwise(DoubleEq(), {4.0, 3.0, 0.0}));
  EXPECT_THAT(outputs.at("lse").values(), Pointwise(DoubleEq(), {std::log(3.0), 0.0, -kInfinity}));
}

TEST(Domains, BadOffsetsAreRefusedWithTheirPlace) {
  const auto check = [](const Values& offsets) { paged(offsets, {1, 1}, {0, 0, 0, 0}).check(); };
  EXPECT_REFUSED(check({1, 1, 2}), "'q_offsets' has 1 at [0], but offsets must start at 0");
  EXPECT_REFUSED(check({0, 2, 1}), "'q_offsets' has 1 at [2], but offsets must never fall, and it follows 2");
  EXPECT_REFUSED(check({0, 2, 4}), "'q_offsets' has 4 at [2], but offsets must end at or before 3 (total_q)");
}

TEST(Domains, TheFirstInputAtFaultIsTheOneRefused) {
  EXPECT_REFUSED(paged({0, 1, 2}, {1, 5}, {9, 9, 9, 9}).check(),
                 "'kv_lengths' has 5 at [1], but it must be from 0 to 4 (table_width * page_size)");
}

TEST(Domains, OnlyEntriesThatAreUsedMustBeValid) {
  EXPECT_NO_THROW(paged({0, 1, 1}, {2, 4}, {0, 9, 9, 9}).check());
  EXPECT_NO_THROW(paged({0, 1, 1}, {4, 4}, {9, 0, 9, 9}, {{"window_left", 1}}).check());
  EXPECT_REFUSED(paged({0, 1, 1}, {3, 4}, {0, 1e30, 9, 9}).check(),
                 "'page_table' has 9223372036854775807 at [0, 1], but it must be from 0 to 1 (pages - 1)");
}

}  // namespace
}  // namespace attnc
