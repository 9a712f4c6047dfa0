#include <gmock/gmock.h>

#include "attnc/codegen/compile.h"
#include "attnc/codegen/tile/print.h"
#include "attnc/codegen/tile/verify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/print.h"
#include "attnc/dsl/rewrite.h"
#include "attnc/specs/catalogue.h"
#include "codegen/plans.h"
#include "codegen/variants.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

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
  expect_fault(assignment(x_, symbol("unset", Type::Real)), "read before it is set: unset");
  expect_fault(If{symbol("unset") < 1}, "read before it is set: unset");
  expect_fault(assignment(x_, to_real(n)), "an axis is unbound: n");
  expect_fault(assignment(x_, sum(n, n)), "a reduction is left");
  expect_fault(assignment(x_, read("ghost", {})), "a tile is not declared: ghost");
  expect_fault(assignment(x_, read("q", {0})), "wrong rank: q");
  expect_fault(assignment(read("q", {0, 0, 0, 0}), 1.0), "an input is written: q");
  expect_fault(assignment(x_, 1), "wrong type: x");
  expect_fault(Reduce{{x_, 1.0}}, "has no axis");
  expect_fault(Dot{{{x_, 1.0}, Op::Sum, {n}}}, "not one product");
}

TEST_F(Verifier, KeepsANameInsideItsBlock) {
  program_.kernels[0].body.emplace_back(If{true, {assignment(x_, 1.0)}});
  expect_fault(assignment(symbol("y", Type::Real), x_), "read before it is set: x");
}

TEST(Lower, LoadsTheQueriesOnceAndGivesAStepTwoDots) {
  const Program program = lower(plan_of(specs::find("sdpa"), {{{"causal", true}}}, "splits=1"));
  ASSERT_EQ(program.kernels.size(), 1);
  const Block& body = program.kernels[0].body;
  const auto loop = std::ranges::find_if(body, [](const Statement& s) { return s.body() != nullptr; });
  ASSERT_NE(loop, body.end());
  int dots = 0;
  for_each<Dot>(*loop->body(), [&](const Dot&) { ++dots; });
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
