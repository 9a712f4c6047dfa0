// What the CPU's passes make of a step of decoding.

#include <gmock/gmock.h>

#include "attnc/codegen/compile.h"
#include "attnc/runtime/planner.h"
#include "attnc/specs/catalogue.h"
#include "codegen/plans.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

std::string prepared(const Variant& variant, const Options& options, std::string_view schedule = "") {
  return print_after("remove_leftovers", plan_of(variant, {options}, schedule), nullptr);
}

/// Attention to packed keys, whose elements `unpack` takes from a byte and the half that it is in.
Variant with_packed_keys(Expr (*unpack)(const Expr&, const Expr&)) {
  return {"packed", "", [=](Spec& s) {
            const Axis i("i", s.comptime("rows", 4)), j("j", s.dim("keys", 45)), d("d", 64), e("e", 8);
            const Input q = s.input("q", {i, d}), v = s.input("v", {j, e}), scale = s.input("scale", {j, 2});
            const Input k = s.input("k", {j, 32}, {.types = {DType::I8}});
            const Expr key = unpack(k(j, d / 2), d % 2) * scale(j, d / 32);
            s.output("out", q.dtype(), {i, e})(i, e) =
                sum(j, softmax(j, sum(d, q(i, d) * key) / 64) * v(j, e));
          }};
}

TEST(FewRows, LoadFourBitNumbersAsVectorsInAnySpelling) {
  const Variant shifted = with_packed_keys(
      [](const Expr& byte, const Expr& half) { return (((byte >> (4 * half)) & 15) + 8) % 16 - 8; });
  const Variant divided = with_packed_keys(
      [](const Expr& byte, const Expr& half) { return select(half == 1, byte / 16, (byte + 8) % 16 - 8); });
  for (const Variant& variant : {shifted, divided}) {
    EXPECT_THAT(prepared(variant, {}), ContainsRegex("dot[^\n]*nibbles_at"));
    EXPECT_THAT(prepared(variant, {{"rows", 40}}), HasSubstr("nibbles_at"));
    for (const std::string& target : {native_target(), std::string("cpu:portable512")}) {
      for (const int rows : {4, 40}) expect_reference(variant, {.target = target}, {{"rows", rows}});
    }
  }
}

TEST(FewRows, ScaleTheSumsOfFp8NumbersAndNotEachElement) {
  for (const int width : {64, 21}) {
    const Variant variant{"bytes", "", [=](Spec& s) {
                            const Axis i("i", 4), j("j", s.dim("keys", 45)), d("d", width), e("e", width);
                            const Input q = s.input("q", {i, d}),
                                        kv = s.input("kv", {j, d}, {.types = {DType::F8}});
                            s.output("out", q.dtype(), {i, e})(i, e) =
                                sum(j, softmax(j, sum(d, q(i, d) * kv(j, d)) / 8) * kv(j, e));
                          }};
    const Planner planner(Problem::example(variant, {}), {.target = native_target()});
    const std::string source = planner.source(planner.plan());
    EXPECT_THAT(source, HasSubstr("sum_each(sums) * 256"));
    EXPECT_THAT(source, HasSubstr("sums[down][across] * 256"));
    for (const std::string& target : {native_target(), std::string("cpu:portable512")})
      expect_reference(variant, {.target = target});
  }
}

TEST(FewRows, DoNotTakeOtherPackingsForSignedNibbles) {
  const Variant without_sign =
      with_packed_keys([](const Expr& byte, const Expr& half) { return (byte >> (4 * half)) & 15; });
  const Variant high_first = with_packed_keys(
      [](const Expr& byte, const Expr& half) { return select(half == 0, byte / 16, (byte + 8) % 16 - 8); });
  for (const Variant& variant : {without_sign, high_first}) {
    EXPECT_THAT(prepared(variant, {}), Not(HasSubstr("nibbles_at")));
    expect_reference(variant, {.target = native_target()});
  }
}

TEST(FewRows, LookAPageUpOnceIfAStepLiesWithinIt) {
  const Variant& paged = specs::find("paged");
  const auto looks_up_each_key = ContainsRegex("page_table[^\n]*j0 \\+ j\\) /");
  EXPECT_THAT(prepared(paged, {{"page_size", 32}}, "tile_stream=16"), Not(looks_up_each_key));
  EXPECT_THAT(prepared(paged, {{"page_size", 24}}, "tile_stream=16"), looks_up_each_key);
  for (const int size : {16, 24, 32}) {
    expect_reference(paged, {Schedule::parse("tile_stream=16 splits=3"), native_target()},
                     {{"page_size", size}, {"kv_len", 100}});
  }
}

TEST(FewRows, AskForKeysAndValuesFromEachDot) {
  const std::string text = prepared(specs::find("decode"), {});
  for (const std::string dot : {"dot\\(d:", "dot\\(j:"})
    EXPECT_THAT(text, ContainsRegex(dot + "[^\n]*prefetch [0-9]+ from k[^\n]*prefetch [0-9]+ from v"));
}

}  // namespace
}  // namespace attnc::testing
