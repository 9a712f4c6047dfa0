#include "support/calls.h"
#include "support/wide_draws.h"

namespace attnc::testing {
namespace {

/// The draws are shared out, so that a machine with a GPU can run them side by side.
class WideDraws : public ::testing::TestWithParam<int> {};

TEST_P(WideDraws, MatchTheReferenceWithTheSameBitsTwice) {
  if (!resolve_target("cuda").arch()->has_warpgroups()) GTEST_SKIP() << "only sm_90a has bulk copies";
  const WideDraw draw(GetParam());
  const Kernel kernel = draw.kernel();
  const Tensors outputs = run_on_garbage(kernel, draw.inputs, {});
  EXPECT_TRUE(match_reference(draw.problem, draw.inputs, outputs));
  EXPECT_TRUE(same_bits(run_on_garbage(kernel, draw.inputs, {}), outputs));
}

INSTANTIATE_TEST_SUITE_P(Roles, WideDraws, ::testing::Range(0, 28));

}  // namespace
}  // namespace attnc::testing
