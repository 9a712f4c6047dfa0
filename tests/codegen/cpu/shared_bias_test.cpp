#include "attnc/codegen/gradient.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

TEST(SharedBias, NeedsNoSweepOfItsOwnInAnyLayoutOrType) {
  const Variant forward{"pairs", "", [](Spec& s) {
                          const Expr length = s.dim("length", 19);
                          const Axis a("a", s.dim("batch", 3)), h("h", s.comptime("heads", 64)),
                              i("i", length), j("j", length), d("d", 2), e("e", 2);
                          const Input q = s.input("q", {a, h, i, d}), k = s.input("k", {a, h, j, d}),
                                      v = s.input("v", {a, h, j, e});
                          const bool is_last = s.flag("heads_last");
                          const Input bias = s.input("bias", is_last ? Exprs{i, j, h} : Exprs{h, i, j});
                          const Softmax p = softmax(j, sum(d, q(a, h, i, d) * k(a, h, j, d)) +
                                                           (is_last ? bias(i, j, h) : bias(h, i, j)));
                          s.output("out", q.dtype(), {a, h, i, e})(a, h, i, e) = sum(j, p * v(a, h, j, e));
                        }};
  const Variant variant = with_gradients(forward, {"q", "k", "v", "bias"});
  for (const Options& options : {Options{{"heads_last", true}}, Options{{"dtype", "f16"}}}) {
    const Problem problem = Problem::example(variant, {options});
    const Plan plan = Planner(problem, {Schedule::parse("passes=1"), "cpu:avx2"}).plan();
    const auto sweeps = [](const Stage& stage) { return stage.is_backward && !stage.scores().empty(); };
    EXPECT_EQ(std::ranges::count_if(plan.pipeline.stages, sweeps), 1);
    const Tensors inputs = sample_inputs(problem, Sampling::Varied);
    const Kernel kernel(variant, {{"heads_last", options.contains("heads_last")}},
                        {.target = native_target()});
    EXPECT_TRUE(match_reference(problem, inputs, run_on_garbage(kernel, inputs, {})));
  }
}

}  // namespace
}  // namespace attnc::testing
