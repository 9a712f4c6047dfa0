// What a host hears when a call is wrong.

#include "attnc/runtime/problem.h"

#include <limits>

#include "attnc/runtime/kernel.h"
#include "support/calls.h"
#include "support/errors.h"

namespace attnc {
namespace {

using namespace testing;

/// A right call, which each test then spoils.
class Mistake : public ::testing::Test {
 protected:
  explicit Mistake(std::string_view spec, Tensors right)
      : variant(specs::find(spec)), warm(variant), inputs(std::move(right)) {
    canaries = spoiled(warm(inputs));
    call.outputs = canaries;
  }

  /// Expects the same refusal of a new kernel and of one that has run, and that neither writes an output.
  void expect_refusal(std::initializer_list<std::string_view> texts) const {
    EXPECT_TRUE(is_refused([&] { Kernel{variant}(inputs, call); }, texts)) << "on a first call";
    EXPECT_TRUE(is_refused([&] { warm(inputs, call); }, texts)) << "on a later call";
    EXPECT_TRUE(same_bits(canaries, spoiled(canaries)));
  }

  const Variant& variant;
  const Kernel warm;
  Tensors inputs;
  Tensors canaries;
  Call call;
};

Tensor moved_to(const Tensor& tensor, const void* data) { return {tensor.dtype(), tensor.shape(), data}; }

const char* bytes_of(const Tensor& tensor) { return static_cast<const char*>(tensor.data()); }

class SdpaMistake : public Mistake {
 protected:
  SdpaMistake()
      : Mistake("sdpa",
                small_inputs("sdpa", {{"batch", 2}, {"q_len", 3}, {"kv_len", 6}}, {{"kv_lengths", {}}})) {}
};

TEST_F(SdpaMistake, AShapeThatDisagreesNamesBothTensors) {
  inputs.at("v") = inputs.at("v").slice(2, 0, 5);
  expect_refusal(
      {"'v' has 5 on axis 2 (kv_len), but 'k' has 6", "k: f32[2, 2, 6, 16]", "v: f32[2, 2, 5, 16]"});
}

TEST_F(SdpaMistake, HeadsMustFormGroups) {
  inputs.at("q") = inputs.at("q").slice(1, 0, 3);
  expect_refusal({"'kv_heads' must divide 'heads'", "heads is 3"});
}

TEST_F(SdpaMistake, AWrongRankShowsTheAxesWanted) {
  inputs.at("k") = Tensor::empty(DType::F32, {2, 6, 16});
  expect_refusal({"'k' has 3 axes, but it must have 4", "[batch, kv_heads, kv_len, key_dim]"});
}

TEST_F(SdpaMistake, AWrongTypeShowsTheOneWanted) {
  inputs.at("v") = Tensor::empty(DType::F16, inputs.at("v").shape());
  expect_refusal({"'v' has the type f16, but it must be f32"});
}

TEST_F(SdpaMistake, OnlyAnExtentOfOneIsBroadcast) {
  inputs.emplace("bias", Tensor::empty(DType::F32, {2, 3, 6}));
  expect_refusal({"'bias' has 2 on axis 0 (heads)", "only an extent of 1 is broadcast"});
}

TEST_F(SdpaMistake, AnUnknownInputGetsTheNearestName) {
  inputs.emplace("kv_length", inputs.extract("kv_lengths").mapped());
  expect_refusal({"'kv_length'", "'kv_lengths'"});
}

TEST_F(SdpaMistake, AMissingInputIsNamed) {
  inputs.erase("v");
  expect_refusal({"needs the input 'v'"});
}

TEST_F(SdpaMistake, AnInputMayNotBeNull) {
  inputs.at("k") = moved_to(inputs.at("k"), nullptr);
  expect_refusal({"'k' has a null address"});
}

TEST_F(SdpaMistake, NullLengthsAreNeverRead) {
  inputs.at("kv_lengths") = moved_to(inputs.at("kv_lengths"), nullptr);
  expect_refusal({"'kv_lengths' has a null address"});
}

TEST_F(SdpaMistake, AnInputMayNotBeMisaligned) {
  const Tensor room = Tensor::empty(DType::F64, inputs.at("q").shape());
  inputs.at("q") = moved_to(inputs.at("q"), bytes_of(room) + 2);
  expect_refusal({"'q' is not aligned to its 4-byte elements"});
}

TEST_F(SdpaMistake, AnOutputMayNotBeNullOrMisaligned) {
  call.outputs.at("lse") = moved_to(canaries.at("lse"), nullptr);
  expect_refusal({"'lse' has a null address"});
  const Tensor room = Tensor::empty(DType::F64, canaries.at("lse").shape());
  call.outputs.at("lse") = moved_to(canaries.at("lse"), bytes_of(room) + 1);
  expect_refusal({"'lse' is not aligned"});
}

TEST_F(SdpaMistake, AnOutputMustHaveItsNameTypeAndShape) {
  call.outputs.at("lse") = Tensor::empty(DType::F16, {2, 4, 3});
  expect_refusal({"'lse' has the type f16, but it must be f32"});
  call.outputs.at("lse") = Tensor::empty(DType::F32, {2, 4});
  expect_refusal({"'lse' has 2 axes, but it must have 3"});
  call.outputs.at("lse") = Tensor::empty(DType::F32, {2, 4, 4});
  expect_refusal({"'lse' has 4 on axis 2 (q_len), but 'q' has 3"});
  call.outputs = {{"output", canaries.at("out")}};
  expect_refusal({"unknown output 'output'"});
}

TEST_F(SdpaMistake, AnOutputMayNotBeBroadcast) {
  call.outputs.at("lse") = Tensor(DType::F32, {2, 4, 3}, canaries.at("lse").data(), {0, 3, 1});
  expect_refusal({"the output 'lse' has stride 0 on axis 0"});
}

TEST_F(SdpaMistake, AnOutputMayNotBeAnInput) {
  inputs.at("q") = canaries.at("out");
  expect_refusal({"the output 'out' overlaps 'q'"});
}

TEST_F(SdpaMistake, OutputsMayNotOverlapInAnyOrderOfAxes) {
  const char* out = bytes_of(canaries.at("out"));
  call.outputs.at("lse") = moved_to(canaries.at("lse"), out + 40);
  expect_refusal({"overlaps", "'out'", "'lse'"});
  call.outputs.at("out") = Tensor(DType::F32, {2, 3, 4, 16}, out).transpose(1, 2);
  expect_refusal({"overlaps", "'out'", "'lse'"});
  call.outputs.at("lse") = Tensor(DType::F32, {2, 4, 3}, out + 400, {-24, -6, -2});
  expect_refusal({"overlaps", "'out'", "'lse'"});
}

TEST_F(SdpaMistake, ALengthMustFitThePadding) {
  inputs.at("kv_lengths") = indices({6, 7});
  expect_refusal({"'kv_lengths", "7", "6"});
  inputs.at("kv_lengths") = indices({-1, 6});
  expect_refusal({"'kv_lengths", "-1"});
}

TEST_F(SdpaMistake, ACallSetsOnlyNumericOptions) {
  call.options = {{"scal", 1.0}};
  expect_refusal({"unknown option 'scal'", "'scale'"});
  call.options = {{"causal", true}};
  expect_refusal({"'causal' is fixed when a kernel is made"});
  call.options = {{"batch", 2}};
  expect_refusal({"'batch' is fixed when a kernel is made"});
}

TEST_F(SdpaMistake, AnOptionsValueIsCheckedOnEveryCall) {
  warm(inputs, {.options = {{"scale", 1.0}, {"window_left", 2}}});
  call.options = {{"scale", "large"}, {"window_left", 2}};
  expect_refusal({"'scale'", "large"});
  call.options["scale"] = std::numeric_limits<double>::quiet_NaN();
  expect_refusal({"'scale'"});
  call.options["scale"] = 1e300;
  expect_refusal({"'scale' must be finite in f32"});
  call.options = {{"scale", 1.0}, {"window_left", 2.5}};
  expect_refusal({"'window_left'", "2.5"});
  call.options["window_left"] = -2;
  expect_refusal({"'window_left' must be at least 0", "window_left is -2"});
}

TEST_F(SdpaMistake, ASmallWorkspaceIsToldTheSizeNeeded) {
  const size_t needed = warm.workspace_size(inputs, call);
  std::vector<std::byte> workspace(needed - 1);
  call.workspace = workspace;
  expect_refusal({fmt::format("the workspace has {} bytes, but this call needs {}", needed - 1, needed)});
}

TEST_F(SdpaMistake, AWorkspaceMayNotHoldATensor) {
  std::vector<std::byte> workspace(warm.workspace_size(inputs, call) + 4096);
  call.workspace = workspace;
  inputs.at("q") = moved_to(inputs.at("q"), &workspace[64]);
  expect_refusal({"the workspace overlaps 'q'"});
}

TEST_F(SdpaMistake, ADimensionGivenAsAnOptionBindsEveryCall) {
  const Kernel kernel(variant, {{"kv_len", 6}});
  kernel(inputs);
  for (const char* name : {"k", "v"}) inputs.at(name) = inputs.at(name).slice(2, 0, 5);
  EXPECT_REFUSED(kernel(inputs), "the option 'kv_len' is 6, but 'k' makes it 5");
}

class PagedMistake : public Mistake {
 protected:
  PagedMistake() : Mistake("paged", small_inputs("paged", {{"batch", 2}, {"q_len", 2}, {"kv_len", 32}})) {}
};

TEST_F(PagedMistake, OffsetsStartAtZeroNeverFallAndStayWithinTheTotal) {
  for (const Tensor& offsets :
       {indices({1, 2, 4}), indices({0, 3, 2}), indices({0, 2, 5}), indices({0, -1, 4})}) {
    inputs.at("q_offsets") = offsets;
    expect_refusal({"'q_offsets"});
  }
}

TEST_F(PagedMistake, OffsetsHaveAtLeastOneEntry) {
  inputs.at("q_offsets") = indices({});
  expect_refusal({"'q_offsets' has 0 on axis 0, too few for batch + 1"});
}

TEST_F(PagedMistake, ALengthMustFitTheTable) {
  inputs.at("kv_lengths") = indices({32, 33});
  expect_refusal({"'kv_lengths", "33", "32"});
}

TEST_F(PagedMistake, APageMustExistOnlyIfAQuerySeesIt) {
  for (const double page : {4.0, -1.0}) {
    inputs.at("page_table") = Tensor::of(DType::I32, {2, 2}, {0, 1, 2, page});
    expect_refusal({"'page_table", fmt::format("{}", page)});
  }
  inputs.at("kv_lengths") = indices({32, 16});
  EXPECT_TRUE(matches_reference("paged", {}, inputs, warm(inputs, call)));
}

TEST(Settings, AreCheckedWhenAKernelIsMade) {
  const Variant& sdpa = specs::find("sdpa");
  EXPECT_REFUSED(Kernel(sdpa, {}, {.threads = -1}), "'threads' is -1");
  EXPECT_REFUSED(Kernel(sdpa, {}, {.schedule = {.splits = 0}}), "'splits' is 0");
  EXPECT_REFUSED(Kernel(sdpa, {}, {.target = "cpu:avx3"}), "'avx3'", "avx2");
  EXPECT_REFUSED(Kernel(sdpa, {}, {.target = "cuda:sm_81"}), "'sm_81'", "sm_80");
#ifdef __aarch64__
  EXPECT_REFUSED(Kernel(sdpa, {}, {.target = "cpu:avx2"}), "cannot run the target 'cpu:avx2'");
#else
  EXPECT_REFUSED(Kernel(sdpa, {}, {.target = "cpu:neon"}), "cannot run the target 'cpu:neon'");
#endif
}

}  // namespace
}  // namespace attnc
