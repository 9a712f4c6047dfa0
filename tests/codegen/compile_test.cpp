#include "attnc/codegen/compile.h"

#include <gmock/gmock.h>

#include <sstream>

#include "attnc/codegen/cuda/resources.h"
#include "attnc/codegen/gradient.h"
#include "attnc/codegen/schedule/estimate.h"
#include "attnc/codegen/tile/verify.h"
#include "attnc/specs/blocks.h"
#include "attnc/specs/catalogue.h"
#include "codegen/variants.h"
#include "support/errors.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

/// A variant on its way to one target.
struct Compilation {
  Compilation(const Variant& variant, const Options& options, const std::string& target,
              std::string_view schedule = "")
      : planner(Problem::example(variant, {options}), {Schedule::parse(schedule), target}),
        plan(planner.plan()) {}

  const cuda::Arch* arch() const { return planner.target().arch(); }

  /// Each kernel as it is printed, in order.
  std::vector<cuda::BlockKernel> blocks() const {
    const Program program = lower(plan);
    std::vector<cuda::BlockKernel> prepared;
    for (const TileKernel& kernel : program.kernels)
      prepared.push_back(cuda::prepare(kernel, program, *arch()));
    return prepared;
  }

  int matrix_dots() const {
    int dots = 0;
    for (const cuda::BlockKernel& kernel : blocks())
      for_each<Dot>(kernel.body, [&](const Dot& dot) { dots += dot.instruction != nullptr; });
    return dots;
  }

  Planner planner;
  Plan plan;
};

/// The variant in bf16, at lengths that fill tiles if it has such dimensions.
Options long_and_narrow(const Variant& variant) {
  Options options = {{"dtype", "bf16"}};
  const Problem problem = Problem::example(variant, {options});
  for (const char* length : {"q_len", "kv_len"}) {
    if (problem.symbols.contains(length)) options[length] = 1024;
  }
  return options;
}

void verify_every_pass(const Variant& variant, const Options& options, const std::string& target,
                       std::string_view schedule = "") {
  SCOPED_TRACE(variant.name + " for " + target);
  const Compilation compilation(variant, options, target, schedule);
  std::string_view last;
  const Observer observer{
      [&](std::string_view pass, const TileKernel& kernel, const Program& program) {
        last = pass;
        verify(kernel, program);
      },
      [&](std::string_view pass, const cuda::BlockKernel& kernel, const Program& program) {
        last = pass;
        verify(kernel, program, scalars_of(kernel));
      }};
  try {
    run_passes(compilation.plan, compilation.arch(), observer);
  } catch (const Error& error) {
    ADD_FAILURE() << "after " << last << ": " << error.what();
  }
}

TEST(Passes, EachLeavesTheCatalogueWellFormed) {
  for (const std::string target : {"cpu:avx512_bf16", "cuda:sm_80", "cuda:sm_90a"}) {
    for (const Variant& variant : specs::all())
      verify_every_pass(variant, long_and_narrow(variant), target, "copies=bulk");
    const Variant& sdpa = specs::find("sdpa");
    verify_every_pass(with_gradients(sdpa, {"q", "k", "v"}), long_and_narrow(sdpa), target,
                      "copies=bulk passes=1");
  }
}

TEST(Passes, EachLeavesUsersVariantsWellFormed) {
  for (const std::string target : {"cpu:avx2", "cuda:sm_80"}) {
    for (const Variant& variant : user_variants()) verify_every_pass(variant, {}, target);
  }
}

TEST(Passes, PrintTheirResultsAndAreListedForAnUnknownName) {
  const Compilation gpu(specs::find("sdpa"), long_and_narrow(specs::find("sdpa")), "cuda:sm_80");
  using ::testing::HasSubstr;
  EXPECT_THAT(print_after("stage_operands", gpu.plan, gpu.arch()), ::testing::Not(HasSubstr("buffers")));
  EXPECT_THAT(print_after("insert_barriers", gpu.plan, gpu.arch()),
              ::testing::AllOf(HasSubstr("bf16 in shared memory, swizzled, 2 buffers"), HasSubstr("4 warps"),
                               HasSubstr("await copies, leaving 0"), HasSubstr("[mma, ")));
  EXPECT_REFUSED(print_after("vectorize", gpu.plan, gpu.arch()), "'vectorize'", "pipeline_copies");
}

TEST(Precision, TheForwardHalfOfTrainingHasThePlainKernelsMatrixDots) {
  int trained = 0;
  for (const Variant& variant : specs::all()) {
    const Options options = long_and_narrow(variant);
    const Algorithm algorithm = Problem::example(variant, {options}).algorithm;
    if (std::ranges::any_of(algorithm.funcs, &FuncDecl::in_place)) continue;
    const Variant forward = with_gradients(variant, {algorithm.inputs[0].name}, Pass::Forward);
    for (const std::string target : {"cuda:sm_80", "cuda:sm_90a"}) {
      const int plain = Compilation(variant, options, target).matrix_dots();
      EXPECT_GE(Compilation(forward, options, target).matrix_dots(), plain)
          << variant.name << " for " << target;
      trained += plain > 0;
    }
  }
  EXPECT_GT(trained, 20);
}

Variant attention_with_outputs(bool statistics_first) {
  return {"ordered", "", [=](Spec& s) {
            const Expr length = s.dim("length", 512);
            const Axis i("i", length), j("j", length), d("d", 64), e("e", 64);
            const auto input = [&](const char* name) {
              return s.input(name, {length, 64}, {.types = {DType::BF16}});
            };
            const auto q = input("q"), k = input("k"), v = input("v");
            const auto weights = softmax(j, sum(d, q(i, d) * k(j, d)));
            const auto declare_lse = [&] { s.output("lse", DType::F32, {length})(i) = weights.lse(); };
            if (statistics_first) declare_lse();
            s.output("out", DType::BF16, {length, 64})(i, e) = sum(j, weights * v(j, e));
            if (!statistics_first) declare_lse();
          }};
}

TEST(Precision, DoesNotFollowTheOrderOfTheOutputs) {
  for (const std::string target : {"cuda:sm_80", "cuda:sm_90a"}) {
    const auto statements = [&](bool statistics_first) {
      std::multiset<std::string> lines;
      const Compilation compilation(attention_with_outputs(statistics_first), {}, target);
      EXPECT_GE(compilation.matrix_dots(), 2);
      std::istringstream text(print_after("separate_initials", compilation.plan, compilation.arch()));
      for (std::string line; std::getline(text, line);) lines.insert(line);
      return lines;
    };
    EXPECT_EQ(statements(true), statements(false));
  }
}

int64_t stages_built(const Compilation& compilation) {
  return cuda::as_built(compilation.plan, *compilation.arch()).schedule().stages.value_or(0);
}

TEST(Pipelines, ReachLoopsThatSkipSteps) {
  for (const char* name : {"documents", "block_sparse", "neighbourhood"}) {
    for (const std::string target : {"cuda:sm_80", "cuda:sm_90a"}) {
      const Variant& variant = specs::find(name);
      for (const char* copies : {"copies=async", "copies=bulk"}) {
        EXPECT_GE(stages_built(Compilation(variant, long_and_narrow(variant), target, copies)), 2)
            << name << " for " << target << " with " << copies;
      }
    }
  }
}

TEST(Pipelines, HaveRolesWhereTheyArePinnedAndCanBeBuilt) {
  const auto schedule_of = [](const char* dtype, std::string_view pins) {
    const Compilation compilation(specs::find("sdpa"), {{"dtype", dtype}, {"q_len", 1024}}, "cuda:sm_90a",
                                  pins);
    return print_schedule(cuda::as_built(compilation.plan, *compilation.arch()));
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(schedule_of("bf16", "copies=bulk"), HasSubstr("copies=bulk (pinned)"));
  EXPECT_THAT(schedule_of("bf16", ""), HasSubstr(kEstimatesRoles ? "copies=bulk" : "copies=async"));
  EXPECT_THAT(schedule_of("bf16", "tile_rows=128 warps=8"), HasSubstr("copies=async"));
  EXPECT_THAT(schedule_of("f32", "copies=bulk"), HasSubstr("note: copies=bulk needs"));
}

TEST(Pipelines, AreReportedAsTheyAreBuilt) {
  const Compilation compilation(specs::find("sdpa"), {{"dtype", "bf16"}, {"key_dim", 128}, {"q_len", 1024}},
                                "cuda:sm_80", "tile_rows=128 tile_stream=64 stages=8");
  EXPECT_EQ(stages_built(compilation), 4);
  EXPECT_THAT(print_schedule(cuda::as_built(compilation.plan, *compilation.arch())),
              ::testing::HasSubstr("stages=8 was asked for"));
}

}  // namespace
}  // namespace attnc::testing
