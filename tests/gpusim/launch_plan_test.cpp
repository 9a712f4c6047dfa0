// A launch plan with a tensor map and a zeroed buffer, around a kernel that shows what it was given.

#include <cstring>
#include <numeric>
#include <span>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/compile.h"
#include "attnc/dsl/ops.h"
#include "attnc/runtime/cuda/executable.h"
#include "attnc/runtime/cuda/memory.h"
#include "harness.h"
#include "support/errors.h"
#include "support/kernels.h"

namespace gpusim::tests {
namespace {

using attnc::DType;
using attnc::Tensor;

/// Adds the counter to the first four rows of x, which come through the map unless x is empty.
constexpr const char* kBoxKernel = R"(
extern "C" __global__ void show(const __grid_constant__ TensorMap map, float* y, const int* counter, i64 rows) {
  __shared__ alignas(128) float box[32];
  __shared__ u64 arrived;
  const unsigned flag = __cvta_generic_to_shared(&arrived);
  if (rows == 0) return;
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 128;"
               "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {%3, %3}], [%0];"
               "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], 0; @!done bra again; }"
               ::"r"(flag), "r"(unsigned(__cvta_generic_to_shared(box))), "l"(&map), "r"(0) : "memory");
  for (int n = 0; n < 32; ++n) y[n] = box[n] + *counter;
})";

void first_rows(attnc::Spec& s) {
  const attnc::Axis i("i", 4), c("c", 8);
  const attnc::Input x = s.input("x", {s.dim("rows", 4), c});
  s.output("y", DType::F32, {i, c})(i, c) = x(i, c);
}

struct LaunchPlans : testing::Test {
  LaunchPlans() {
    using attnc::Parameter;
    using enum Parameter::Kind;
    const attnc::Planner planner(attnc::Problem::example({"first_rows", "", first_rows}, {}),
                                 {.target = "cuda:sm_90a"});
    attnc::Program program = attnc::lower(planner.plan());
    program.buffers.push_back({.name = "counter",
                               .role = attnc::Buffer::Role::Workspace,
                               .dtype = DType::I32,
                               .shape = {1},
                               .starts_zeroed = true});
    const attnc::TensorMap map{"map",
                               "x",
                               {8, attnc::natural("rows")},
                               {1, attnc::symbol(program.find("x")->stride_names[0])},
                               {8, 4}};
    const attnc::Launch launch{
        "show", 1, 1, 0, {{TensorMap, "map"}, {Address, "y"}, {Address, "counter"}, {Integer, "rows"}},
        {map}};
    executable = attnc::cuda::make_executable(program, {kBoxKernel, plan_launches(program, {launch})},
                                              *planner.target().arch());
    attnc::cuda::fill_bytes(workspace, 0xff);
  }

  /// With x a view of 0, 1, 2, ...
  std::vector<double> run(int64_t rows, int64_t stride) const {
    std::vector<double> numbers(64);
    std::iota(numbers.begin(), numbers.end(), 0);
    const Tensor x = attnc::cuda::upload(Tensor::of(DType::F32, {64}, numbers), device);
    const Tensor y = attnc::cuda::upload(attnc::testing::filled(DType::F32, {32}, -1), device);
    const attnc_tensor tensors[] = {{x.data(), ATTNC_F32, 2, {rows, 8}, {stride, 1}},
                                    {y.data(), ATTNC_F32, 2, {4, 8}, {8, 1}}};
    attnc::PackedCall packed;
    packed.words.resize(std::as_bytes(std::span(tensors)).size() / sizeof(int64_t));
    std::memcpy(packed.words.data(), tensors, sizeof tensors);
    EXPECT_EQ(
        executable->run(packed, {}, device, {.workspace = {static_cast<std::byte*>(workspace.data()), 256}}),
        ATTNC_OK);
    return attnc::cuda::download(y).values();
  }

  ScopedContext context{Sm90};
  attnc::Device device{Sm90};
  Tensor workspace = attnc::cuda::empty(DType::I8, {256}, device);
  std::unique_ptr<const attnc::Executable> executable;
};

TEST_F(LaunchPlans, AMapFollowsTheCallsStridesAndACounterStartsAtZero) {
  const std::vector<double> y = run(3, 16);
  EXPECT_THAT((std::vector{y[1], y[9], y[17], y[25]}), testing::ElementsAre(1, 17, 33, 0));
}

TEST_F(LaunchPlans, TheStrideOfOneRowOrOfNoneDoesNotMatter) {
  EXPECT_EQ(run(1, -3)[7], 7);
  EXPECT_EQ(run(0, -3)[7], -1);
}

TEST_F(LaunchPlans, WhatNoMapDescribesIsRefusedAndCountsAsMisaligned) {
  for (const auto& [rows, stride] :
       {std::pair<int64_t, int64_t>(2, -8), {2, int64_t{1} << 38}, {(int64_t{1} << 31) + 1, 0}}) {
    EXPECT_REFUSED(run(rows, stride), "needs 'x' to have extents up to 2^31");
    EXPECT_TRUE(attnc::is_misaligned(Tensor(DType::F32, {rows, 8}, workspace.data(), {stride, 1})));
  }
}

}  // namespace
}  // namespace gpusim::tests
