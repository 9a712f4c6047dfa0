#include "attnc/runtime/samples.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "attnc/dsl/reference.h"
#include "attnc/runtime/check.h"
#include "attnc/runtime/work.h"
#include "attnc/specs/catalogue.h"
#include "support/errors.h"

namespace attnc {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::Le;
using Values = std::vector<double>;

Problem example(const std::string& spec, Options options, decltype(Config::inputs) inputs = {}) {
  return Problem::example(specs::find(spec), {.options = std::move(options), .inputs = std::move(inputs)});
}

/// Samples of a spec's only input.
Values draw(int64_t count, const InputTraits& traits, Sampling sampling = Sampling::Varied,
            uint64_t seed = 0) {
  const Variant copy{"copy", "", [&](Spec& s) {
                       const Axis i("i", count);
                       s.output("out", DType::F32, {i})(i) = s.input("x", {i}, traits)(i);
                     }};
  return sample_inputs(Problem::example(copy, {}), sampling, seed).at("x").values();
}

double mean_power(const Values& values, int power) {
  double sum = 0;
  for (const double value : values) sum += std::pow(value, power);
  return sum / static_cast<double>(values.size());
}

TEST(Samples, FloatsAreStandardNormalInEveryType) {
  for (const DType dtype : {DType::F64, DType::F32, DType::F16, DType::BF16, DType::F8}) {
    const Values values = draw(200'000, {.types = {dtype}});
    const Values tail(values.begin() + 100'000, values.end());
    EXPECT_NEAR(mean_power(tail, 1), 0, 0.02) << to_string(dtype);
    EXPECT_NEAR(mean_power(tail, 2), 1, 0.03) << to_string(dtype);
    EXPECT_NEAR(mean_power(tail, 4), 3, 0.3) << to_string(dtype);
  }
}

TEST(Samples, TheSeedDecidesTheBits) {
  EXPECT_EQ(draw(99, {}, Sampling::Varied, 1), draw(99, {}, Sampling::Varied, 1));
  EXPECT_NE(draw(99, {}, Sampling::Varied, 1), draw(99, {}, Sampling::Varied, 2));
}

TEST(Samples, BytesSpanTheirRangeAndBooleansAreMostlyTrue) {
  const Values bytes = draw(10'000, {.types = {DType::I8}});
  EXPECT_EQ(std::set<double>(bytes.begin(), bytes.end()).size(), 256);
  EXPECT_THAT(mean_power(draw(10'000, {.types = {DType::Bool}}), 1), AllOf(Ge(0.8), Le(0.95)));
}

TEST(Samples, RangesHoldAfterRounding) {
  EXPECT_THAT(draw(5000, {.types = {DType::BF16}, .domain = Domain::range(0.3, 0.4)}),
              Each(AllOf(Ge(0.3), Le(0.4))));
  EXPECT_THAT(draw(5000, {.domain = Domain::range(-kInfinity, 0.0)}), Each(AllOf(Ge(-6), Le(0))));
  const Values small = draw(500, {.types = index_types(), .domain = Domain::range(-1, 1)});
  EXPECT_THAT(std::set<double>(small.begin(), small.end()), ElementsAre(-1, 0, 1));
}

TEST(Samples, VariedLengthsReachBothExtremesButOneAloneIsNeverEmpty) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const InputTraits lengths{.types = index_types(), .domain = Domain::length(2)};
    EXPECT_THAT(draw(3, lengths, Sampling::Varied, seed), AllOf(Contains(0), Contains(2)));
    EXPECT_THAT(draw(1, lengths, Sampling::Varied, seed), Each(Ge(1)));
  }
}

TEST(Samples, VariedOffsetsHaveAnEmptyRunAndPadding) {
  const Values offsets = draw(6, {.types = index_types(), .domain = Domain::offsets(10'000)});
  EXPECT_NE(std::ranges::adjacent_find(offsets), offsets.end());
  EXPECT_THAT(offsets.back(), AllOf(Ge(7500), Le(9999)));
}

TEST(Samples, FullSamplesLeaveNothingOut) {
  const auto full = [](int64_t count, const Domain& domain) {
    return draw(count, {.types = index_types(), .domain = domain}, Sampling::Full);
  };
  EXPECT_THAT(full(3, Domain::length(9)), Each(9));
  EXPECT_THAT(full(5, Domain::offsets(10)), ElementsAre(0, 2, 5, 7, 10));
  const Values indices = full(100, Domain::index(100));
  EXPECT_EQ(std::set<double>(indices.begin(), indices.end()).size(), 100);
  EXPECT_FALSE(std::ranges::is_sorted(indices));
}

TEST(Samples, EverySpecsSamplesKeepToItsDomains) {
  for (const Variant& variant : specs::all()) {
    const Problem problem = Problem::example(variant, {});
    for (const Sampling sampling : {Sampling::Varied, Sampling::Full}) {
      EXPECT_NO_THROW(check_domains(problem.algorithm, problem.symbols, sample_inputs(problem, sampling)))
          << variant.name;
    }
  }
}

TEST(Samples, ScoresStaySmallWithQuantisedPagesSlopesOrALargeScale) {
  const Options shape = {{"batch", 1}, {"heads", 2}, {"q_len", 2}, {"kv_len", 1024}};
  Options scaled = shape;
  scaled["scale"] = 10.0;
  for (const Problem& problem :
       {example("paged", shape, {{"k_pages", {DType::I8}}, {"v_pages", {DType::I8}}}),
        example("paged", shape, {{"k_pages", {DType::F8}}, {"v_pages", {DType::F8}}}),
        example("sdpa", shape, {{"alibi_slopes", {}}}), example("sdpa", scaled)}) {
    const Tensors outputs = run_reference(problem, sample_inputs(problem, Sampling::Full));
    EXPECT_THAT(outputs.at("lse").values(), Each(AllOf(Ge(4), Le(20))));
    EXPECT_THAT(outputs.at("out").values(), Each(AllOf(Ge(-6), Le(6))));
  }
}

Work work_of(const Problem& problem) { return count_work(problem, sample_inputs(problem, Sampling::Full)); }

TEST(WorkCounts, EachScoreCostsBothContractionsOnce) {
  const Work work = work_of(example("sdpa", {{"batch", 2},
                                             {"heads", 4},
                                             {"kv_heads", 2},
                                             {"q_len", 5},
                                             {"kv_len", 7},
                                             {"key_dim", 8},
                                             {"value_dim", 3},
                                             {"softcap", 9.0},
                                             {"weights", true},
                                             {"dtype", "f16"}}));
  EXPECT_EQ(work.flops, 2 * 4 * 5 * 7 * 2 * (8 + 3));
  EXPECT_EQ(work.bytes, 2 * 4 * 5 * (2 * (8 + 3 + 7) + 4) + 2 * 2 * 7 * 2 * (8 + 3));
}

TEST(WorkCounts, OnlyVisiblePositionsCount) {
  const Problem problem = example(
      "varlen", {{"batch", 3}, {"heads", 1}, {"key_dim", 4}, {"q_len", 4}, {"kv_len", 4}, {"causal", true}});
  Tensors inputs = sample_inputs(problem, Sampling::Full);
  inputs.at("q_offsets") = Tensor::of(DType::I32, {4}, {0, 3, 3, 5});
  inputs.at("kv_offsets") = Tensor::of(DType::I32, {4}, {0, 3, 4, 9});
  EXPECT_EQ(count_work(problem, inputs).flops, (1 + 2 + 3 + 4 + 5) * 4 * 4);
}

TEST(WorkCounts, AProjectionIsOneMoreContraction) {
  const Options shape = {{"heads", 2}, {"q_len", 5}, {"kv_len", 7}, {"key_dim", 8}, {"out_dim", 3}};
  EXPECT_EQ(
      work_of(example("sdpa", shape, {{"out_weight", {}}})).flops - work_of(example("sdpa", shape)).flops,
      2 * 5 * 3 * 16);
}

TEST(WorkCounts, ALargeMaskIsSampledTightly) {
  constexpr int64_t kLength = 20'000, kWindow = 512;
  const Problem problem = example("sdpa", {{"heads", 1},
                                           {"key_dim", 1},
                                           {"q_len", kLength},
                                           {"kv_len", kLength},
                                           {"causal", true},
                                           {"window_left", kWindow - 1}});
  EXPECT_NEAR(work_of(problem).flops / (4 * (kLength * kWindow - kWindow * (kWindow - 1) / 2.0)), 1, 0.01);
}

/// Causal attention whose first rows see nothing, with the right outputs.
struct Answered {
  explicit Answered(const std::string& dtype = "f32")
      : problem(example("sdpa", {{"heads", 2},
                                 {"q_len", 40},
                                 {"kv_len", 38},
                                 {"key_dim", 8},
                                 {"causal", true},
                                 {"dtype", dtype}})) {}

  OutputCheck check(size_t output, int64_t steps = kCheckSteps) const {
    return check_outputs(problem, inputs, outputs, steps).at(output);
  }

  Problem problem;
  Tensors inputs = sample_inputs(problem, Sampling::Varied);
  Tensors outputs = run_reference(problem, inputs);
  Tensor out = outputs.at("out");
  Tensor lse = outputs.at("lse");
};

TEST(Checks, RoundedResultsPassAtTheFirstInputsTolerance) {
  for (const auto& [dtype, tolerance] :
       {std::pair{"f64", 1e-11}, {"f32", 2e-5}, {"f16", 3e-3}, {"bf16", 2e-2}}) {
    const Answered answered(dtype);
    EXPECT_EQ(to_string(answered.out.dtype()), dtype);
    for (const OutputCheck& check : {answered.check(0), answered.check(1)}) {
      EXPECT_TRUE(check.passed()) << to_string(check);
      EXPECT_EQ(check.tolerance, tolerance);
      EXPECT_EQ(check.compared, check.size);
    }
  }
}

TEST(Checks, OneWrongElementFailsAndIsNamed) {
  const Answered answered;
  const Shape index = {0, 1, 20, 3};
  answered.out.set(index, answered.out.get(index) + 1e-3);
  const OutputCheck check = answered.check(0);
  EXPECT_FALSE(check.passed());
  EXPECT_NEAR(check.found - check.wanted, 1e-3, 1e-6);
  EXPECT_THAT(to_string(check), AllOf(HasSubstr("'out'"), HasSubstr("[0, 1, 20, 3]")));
}

TEST(Checks, InfinitiesMustMatchAndNanNeverPassesForANumber) {
  for (const auto& [row, value] :
       {std::pair{0, -1e38}, {0, kInfinity}, {0, std::nan("")}, {9, -kInfinity}, {9, std::nan("")}}) {
    const Answered answered;
    answered.lse.set(Shape{0, 0, row}, value);
    EXPECT_EQ(answered.check(1).error, kInfinity) << row << ": " << value;
  }
}

TEST(Checks, NanPassesWhereTheReferenceHasIt) {
  Answered answered;
  answered.inputs.at("q").set(Shape{0, 0, 9, 0}, std::nan(""));
  answered.outputs = run_reference(answered.problem, answered.inputs);
  EXPECT_TRUE(std::isnan(answered.outputs.at("lse").get(Shape{0, 0, 9})));
  EXPECT_TRUE(answered.check(1).passed());
}

TEST(Checks, ADearProblemIsSampledAndItsLastRowIsAmongTheSamples) {
  const Answered answered;
  const OutputCheck right = answered.check(0, 10'000);
  EXPECT_TRUE(right.passed());
  EXPECT_THAT(right.compared, AllOf(Ge(4), Le(right.size / 4)));
  answered.out.set(Shape{0, 1, 39, 7}, 9);
  EXPECT_FALSE(answered.check(0, 10'000).passed());
}

TEST(Checks, MissingOutputsAndBadInputsAreRefused) {
  Answered answered;
  answered.outputs.at("lse") = answered.lse.slice(2, 0, 1);
  EXPECT_REFUSED(answered.check(0), "'lse' is f32[1, 2, 1], but its shape must be [1, 2, 40]");
  answered.outputs.erase("lse");
  EXPECT_REFUSED(answered.check(0), "the output 'lse' is missing");

  const Problem problem = example("decode", {{"kv_len", 4}}, {{"kv_lengths", {}}});
  const Tensors inputs = sample_inputs(problem, Sampling::Full);
  inputs.at("kv_lengths").set(Shape{1}, 5);
  EXPECT_REFUSED(run_reference(problem, inputs), "'kv_lengths' has 5 at [1]");
}

}  // namespace
}  // namespace attnc
