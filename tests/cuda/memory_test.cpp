#include <gmock/gmock.h>

#include <numeric>

#include "attnc/codegen/strides.h"
#include "attnc/io/tensor_files.h"
#include "cuda/device.h"
#include "support/errors.h"
#include "support/scratch_folder.h"

namespace attnc::testing {
namespace {

Tensor counting(const Shape& shape) {
  std::vector<double> values(Tensor(DType::F32, shape, nullptr).size());
  std::iota(values.begin(), values.end(), 0);
  return Tensor::of(DType::F32, shape, values);
}

TEST(CudaMemory, CopiesKeepValuesStridesAndAlignment) {
  const Tensor whole = counting({6, 12});
  const Tensor backwards(DType::F32, {6, 12}, whole.address(Shape{5, 0}), {-12, 1});
  const Tensor repeated(DType::F32, {4, 12}, whole.data(), {0, 1});
  for (const Tensor& view : {whole, whole.slice(1, 1, 9), whole.transpose(0, 1), backwards, repeated,
                             whole.slice(0, 2, 2), counting({})}) {
    const Tensor there = cuda::upload(view, kGpu);
    EXPECT_EQ(there.device(), kGpu);
    EXPECT_EQ(there.strides(), view.strides());
    EXPECT_EQ(is_misaligned(there), is_misaligned(view));
    EXPECT_EQ(cuda::download(there).values(), view.values());
  }
}

TEST(CudaMemory, AViewOfATensorStaysOnItsGpu) {
  const Tensor whole = counting({6, 12});
  const Tensor view = cuda::upload(whole, kGpu).slice(1, 3, 5).transpose(0, 1);
  EXPECT_EQ(cuda::download(view).values(), whole.slice(1, 3, 5).transpose(0, 1).values());
  EXPECT_REFUSED(cuda::fill_bytes(view, 0), "gaps");
}

TEST(CudaMemory, TheHostIsRefusedTheElements) {
  const Tensor there = cuda::upload(counting({2, 3}), kGpu);
  const ScratchFolder folder;
  EXPECT_REFUSED(there.values(), "f32[2, 3]", "is on GPU 0");
  EXPECT_REFUSED(there.set(Shape{0, 0}, 1), "is on GPU 0");
  EXPECT_REFUSED(there.clone(), "is on GPU 0");
  EXPECT_REFUSED(write_safetensors(folder / "out", {{"x", there}}), "'x' is on GPU 0");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(CudaMemory, MistakenCopiesAndDevicesAreRefused) {
  const Tensor here = counting({2});
  EXPECT_REFUSED(cuda::download(here), "on the host already");
  EXPECT_REFUSED(cuda::upload(cuda::upload(here, kGpu), kGpu), "on GPU 0 already");
  EXPECT_REFUSED(cuda::upload(Tensor(DType::F32, {2}, nullptr), kGpu), "null address");
  EXPECT_REFUSED(cuda::upload(here, Device{}), "needs a GPU");
  EXPECT_REFUSED(cuda::upload(here, Device::cuda(1000)), "there is no GPU 1000");
  EXPECT_REFUSED(Device::cuda(-1), "there is no GPU -1");
}

TEST(CudaMemory, ADriverErrorIsReportedByName) {
  using ::testing::HasSubstr;
  EXPECT_THAT(
      [] { cuda::empty(DType::F64, {kMaxElements}, kGpu); },
      ::testing::ThrowsMessage<Error>(AllOf(HasSubstr("cannot allocate 2251799813685248 bytes on GPU 0"),
                                            HasSubstr("cuMemAlloc_v2 failed with CUDA_ERROR_"))));
}

}  // namespace
}  // namespace attnc::testing
