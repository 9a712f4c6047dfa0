// What kernels cost, from counts alone.

#include <gmock/gmock.h>

#include "attnc/specs/catalogue.h"
#include "support/designs.h"
#include "support/gradients.h"

namespace attnc::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

Cost cost_of(const Variant& variant, const Options& options, const std::string& target = "cpu:avx2",
             const Schedule& pinned = {}) {
  const Planner planner(Problem::example(variant, {.options = options, .pinned = pinned}), {pinned, target});
  return planner.cost(planner.plan());
}

Variant trained(const std::string& spec) { return with_gradients(specs::find(spec), {"q", "k", "v"}); }

TEST(Cost, CountsAttentionAsFourFlopsForEachScoreAndUnitOfWidth) {
  const Cost cost =
      cost_of(specs::find("sdpa"), {{"heads", 2}, {"q_len", 4096}, {"kv_len", 4096}, {"key_dim", 64}});
  EXPECT_NEAR(cost.flops.value / (4.0 * 64 * 2 * 4096 * 4096), 1, 0.02);
  EXPECT_THAT(cost.flops.formula, HasSubstr("batch * kv_len * q_len"));
  EXPECT_EQ(cost.workspace.value, 0);
  EXPECT_THAT(to_string(cost), HasSubstr("dots: 2, of which 0 use matrix instructions"));
}

TEST(Property, TrainingCostsAConstantTimesForwardInLinearMemory) {
  for_each_seed(24, [](uint64_t seed) {
    Dice dice(seed);
    const Design design = Design::draw(dice);
    SCOPED_TRACE(design.name());
    const Variant training = with_all_gradients(design.variant());
    const auto at = [](const Variant& variant, int64_t length) {
      return cost_of(variant, {{"length", length}, {"width", 64}}, "cpu:avx2", {.splits = 1});
    };
    constexpr int64_t kLong = 1 << 16;
    const Cost cost = at(training, kLong);
    EXPECT_LE(cost.flops.value, 12 * at(design.variant(), kLong).flops.value) << to_string(cost);
    EXPECT_LE(cost.workspace.value, 4.1 * at(training, kLong / 4).workspace.value) << to_string(cost);
    EXPECT_THAT(cost.warnings, IsEmpty());
  });
}

TEST(Cost, NoSpecOfTheCatalogueIsWarnedAbout) {
  for (const Variant& variant : specs::all())
    EXPECT_THAT(cost_of(variant, {}).warnings, IsEmpty()) << variant.name;
  for (const char* spec : {"sdpa", "varlen", "block_sparse", "rotary_attention"})
    EXPECT_THAT(cost_of(trained(spec), {{"dtype", "bf16"}}, "cuda:sm_80").warnings, IsEmpty()) << spec;
}

TEST(Cost, ATenthOfTheBlocksTrainsForATenthOfTheWork) {
  const Options sizes = {{"q_len", 64 * 100}, {"kv_len", 64 * 100}};
  Options sparse = sizes;
  sparse["table_width"] = 10;
  EXPECT_LE(cost_of(trained("block_sparse"), sparse).flops.value,
            0.15 * cost_of(trained("sdpa"), sizes).flops.value);
}

TEST(Cost, AWindowTrainsInFourTimesTheMemoryOfItsInputs) {
  const Options sizes = {
      {"heads", 1}, {"q_len", 8192}, {"kv_len", 8192}, {"key_dim", 64}, {"window_left", 64}};
  for (const char* target : {"cpu:avx2", "cuda:sm_80"})
    EXPECT_LE(cost_of(trained("sdpa"), sizes, target).workspace.value, 4 * 4 * 8192 * 64 * sizeof(float))
        << target;
}

TEST(Cost, ListsOfTokensTrainInFarLessThanARowForEachRead) {
  const Variant variant = with_gradients(specs::find("sparse_attention"), {"q", "kv"});
  const Options sizes = {{"dtype", "bf16"}, {"q_len", 8192}, {"kv_len", 8192}, {"top_k", 2048},
                         {"heads", 64},     {"kv_heads", 1}, {"key_dim", 576}, {"value_dim", 512}};
  for (const char* target : {"cpu:avx2", "cuda:sm_90a"}) {
    const Cost cost = cost_of(variant, sizes, target);
    EXPECT_LE(cost.workspace.value, 8192.0 * 2048 * 576 * sizeof(float) / 16) << to_string(cost);
    EXPECT_THAT(cost.warnings, IsEmpty());
  }
}

/// Attention to listed keys that a batch and its heads share. The table is declared first. `sharers` queries
/// have one list, and with `by_heads` each head has its own.
Variant listing(int64_t sharers, bool by_heads) {
  return {
      "listing", "", [=](Spec& s) {
        const Axis b("b", s.dim("batch", 2)), i("i", s.dim("length", 4096)), n("n", s.dim("listed", 512));
        const Axis h("h", s.comptime("heads", 16)), d("d", s.comptime("width", 64)), e("e", d.extent());
        const Input table = s.input("table", {b, by_heads ? h.extent() : 1, ceil_div(i.extent(), sharers), n},
                                    {.types = index_types(), .domain = Domain::index(i.extent())});
        const Input q = s.input("q", {b, h, i, d}), k = s.input("k", {i, d}), v = s.input("v", {i, e});
        const Expr j = table(b, by_heads ? Expr(h) : 0, i / sharers, n);
        // A row past the end would have no length.
        const Expr score = sum(d, q(b, h, i, d) * k(j, d)) / sqrt(sum(e, q(b, h, i, e) * q(b, h, i, e)));
        s.output("out", q.dtype(), {b, h, i, e})(b, h, i, e) = sum(n, softmax(n, score, j <= i) * v(j, e));
      }};
}

TEST(Cost, ListsOfKeysThatABatchSharesTrainInSlabsOfQueries) {
  for (const bool by_heads : {false, true}) {
    const Variant variant = with_gradients(listing(1, by_heads), {"q", "k", "v"});
    const Cost cost = cost_of(variant, {{"dtype", "bf16"}}, "cuda:sm_90a");
    const double rows = 2.0 * 4096 * 512 * (by_heads ? 16 : 1);
    EXPECT_LE(cost.workspace.value, rows * 64 * sizeof(float) / 2) << to_string(cost);
    expect_reference(variant, {}, {{"length", 70}, {"listed", 260}, {"heads", 2}, {"width", 4}});
  }
}

TEST(Cost, QueriesThatShareAListAreTheRowsOfItsDots) {
  const Cost::Stage stage = cost_of(listing(64, true), {{"dtype", "bf16"}}, "cuda:sm_90a").stages.back();
  EXPECT_EQ(stage.matrix_dots, 2);
  expect_reference(with_gradients(listing(16, true), {"q", "k", "v"}), {},
                   {{"length", 37}, {"listed", 9}, {"heads", 2}, {"width", 4}});
}

// Placement.

TEST(Placing, StoresARotatedKeyOnlyForManyQueries) {
  const auto text = [](int64_t queries, const Schedule& pinned = {}) {
    return to_string(
        cost_of(specs::find("rotary_attention"), {{"q_len", queries}, {"kv_len", 4096}}, "cpu:avx2", pinned));
  };
  EXPECT_THAT(text(4096), AllOf(HasSubstr("buffer k_operand"), Not(HasSubstr("q_operand"))));
  EXPECT_THAT(text(1), Not(HasSubstr("_operand")));
  EXPECT_THAT(text(4096, {.batch_invariant = true}), Not(HasSubstr("_operand")));
}

TEST(Placing, KeepsEveryDotOfComputedOperandsOnTheTensorCores) {
  for (const Design& design :
       {Design{.operand = Design::Operand::Normed}, Design{.product = Design::Product::AddedInside}}) {
    const Cost cost = cost_of(with_all_gradients(design.variant()),
                              {{"dtype", "bf16"}, {"length", 4096}, {"width", 64}}, "cuda:sm_80");
    int dots = 0;
    for (const Cost::Stage& stage : cost.stages) dots += stage.matrix_dots;
    EXPECT_GE(dots, 9) << to_string(cost);
    EXPECT_THAT(cost.warnings, IsEmpty());
  }
}

/// Attention with the given scores, in which each value has a share of the one before it.
Variant with_scores(const std::function<Expr(const Axis& d, const Expr& q, const Expr& k)>& score) {
  return {"shifted", "", [score](Spec& s) {
            const Axis i("i", s.dim("length", 4096)), j("j", i.extent()), d("d", 64), e("e", 64);
            const Input q = s.input("q", {i, d}), k = s.input("k", {j, d}), v = s.input("v", {j, e});
            s.output("out", q.dtype(), {i, e})(i, e) =
                sum(j, softmax(j, score(d, q(i, d), k(j, d))) * (v(j - 1, e) + v(j, e)));
          }};
}

TEST(Placing, KeepsTheWidthOfAShiftedValueLast) {
  const Variant variant =
      with_scores([](const Axis& d, const Expr& q, const Expr& k) { return sum(d, q * k); });
  const Algorithm algorithm = with_gradients(variant, {"v"}).instantiate({});
  EXPECT_TRUE(algorithm.find_func("v_operand")->shape.back().is(64));
}

TEST(Placing, SavesNoOperandForTheBackwardPass) {
  const Algorithm forward =
      with_gradients(specs::find("rotary_attention"), {"q", "k"}, Pass::Forward).instantiate({});
  for (const FuncDecl* output : forward.outputs()) EXPECT_THAT(output->name, Not(HasSubstr("operand")));
}

/// Attention whose keys are a func, which `place` may place.
Variant with_keys(const std::function<void(const Func&)>& place) {
  return {"activated", "", [place](Spec& s) {
            const Axis i("i", s.dim("length", 4096)), j("j", i.extent()), d("d", 64), e("e", 64);
            const Input q = s.input("q", {i, d});
            const Func keys = s.func("keys", DType::F32, {j, d});
            keys(j, d) = tanh(s.input("k", {j, d})(j, d));
            place(keys);
            s.output("out", q.dtype(), {i, e})(i, e) =
                sum(j, softmax(j, sum(d, q(i, d) * keys(j, d))) * s.input("v", {j, e})(j, e));
          }};
}

TEST(Placing, LeavesTheLastWordToTheSpec) {
  EXPECT_EQ(cost_of(with_keys([](const Func&) {}), {}).stages.size(), 2);
  EXPECT_EQ(cost_of(with_keys([](const Func& keys) { keys.recompute(); }), {}).stages.size(), 1);
  EXPECT_EQ(cost_of(with_keys([](const Func& keys) { keys.store(); }), {{"length", 2}}).stages.size(), 2);
}

// Warnings.

TEST(CostWarnings, NameADotThatMissesTheTensorCores) {
  const Variant variant = with_keys([](const Func& keys) { keys.store(); });
  EXPECT_THAT(cost_of(variant, {{"dtype", "bf16"}}, "cuda:sm_80").warnings,
              ElementsAre(AllOf(HasSubstr("keys("), HasSubstr("tensor cores"), HasSubstr("bf16"))));
  EXPECT_THAT(cost_of(variant, {{"dtype", "f32"}}, "cuda:sm_80").warnings, IsEmpty());
}

TEST(CostWarnings, LeaveFp8WeightsAlone) {
  const Planner planner(Problem::example(specs::find("sdpa"), {{{"dtype", "fp8"}}}),
                        {.schedule = {.copies = Copies::Bulk, .fp8_weights = true}, .target = "cuda:sm_90a"});
  EXPECT_THAT(planner.cost(planner.plan()).warnings, IsEmpty());
}

TEST(CostWarnings, NameAFactorThatPairsAQueryWithAKey) {
  const Variant distances =
      with_scores([](const Axis& d, const Expr& q, const Expr& k) { return -sum(d, (q - k) * (q - k)); });
  EXPECT_THAT(cost_of(distances, {{"dtype", "bf16"}}, "cuda:sm_80").warnings,
              ElementsAre(AllOf(HasSubstr("'q(i, d) - k(j, d)' differs"), HasSubstr("tensor cores"))));
}

TEST(CostWarnings, NameAQuadraticBufferOnceForAllSizes) {
  const Variant paths{"two_hops", "", [](Spec& s) {
                        const Axis i("i", s.dim("length", 8)), j("j", i.extent()), m("m", i.extent());
                        const Input x = s.input("x", {i});
                        s.output("out", x.dtype(), {i})(i) = sum(j, tanh(sum(m, sin(x(i) * x(m) + x(j)))));
                      }};
  ::testing::internal::CaptureStderr();
  for (const int64_t length : {8, 40}) Kernel{paths}({{"x", filled(DType::F32, {length}, 1)}});
  const std::string said = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(said, AllOf(HasSubstr("length^2 elements of 'sum(m: sin("), HasSubstr(".store()")));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
}

TEST(CostWarnings, NameWorkOfAHigherOrderThanTheMaths) {
  const Variant squares{"repeated", "", [](Spec& s) {
                          const Axis i("i", s.dim("length", 64)), j("j", i.extent()), m("m", i.extent());
                          const Input x = s.input("x", {i});
                          const Func near = s.func("near", {j}).recompute();
                          near(j) = sum(m, sin(x(j) * x(m)));
                          s.output("out", x.dtype(), {i})(i) = sum(j, x(j) * near(i - j));
                        }};
  EXPECT_THAT(cost_of(squares, {}).warnings,
              ::testing::Contains(AllOf(HasSubstr("length^3 steps"), HasSubstr("length^2 of the maths"))));
}

}  // namespace
}  // namespace attnc::testing
