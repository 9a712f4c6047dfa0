#include <gmock/gmock.h>

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/tile/ir.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/specs/catalogue.h"
#include "codegen/plans.h"
#include "codegen/variants.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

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
  for (const FuncDecl& func : place_funcs(bound(user_variant("funcs"))).funcs) names.push_back(func.name);
  EXPECT_THAT(names, ElementsAre("stored", "reduced", "y"));
}

}  // namespace
}  // namespace attnc::testing
