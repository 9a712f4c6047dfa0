// An interpreter that shared attnc's misreading of the manual would prove nothing, so it is held to the code
// of another compiler.

#include <cmath>

#include "harness.h"

namespace gpusim::tests {
namespace {

using attnc::DType;

/// On sm_90 the dots are wgmma.
struct Triton : testing::TestWithParam<Ordinal> {
  ScopedContext context{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Devices, Triton, testing::Values(Sm80, Sm90));

TEST_P(Triton, MatmulIsRight) {
  constexpr int kRows = 112, kColumns = 80, kDepth = 176;
  const Halves a(DType::BF16, kRows * kDepth, 1), b(DType::BF16, kDepth * kColumns, 2);
  const Buffer<float> c(kRows * kColumns);
  const auto [entry, shared_bytes] = load_triton("matmul");
  const auto launches = count([&, entry = entry, shared_bytes = shared_bytes] {
    check(launch(entry, {{2, 2, 1}, {128, 1, 1}, shared_bytes}, Buffer(a.bits), Buffer(b.bits), c, kRows,
                 kColumns, kDepth, Pointer(), Pointer()));
  });
  // Whole tiles cover 128 x 128 x 192.
  EXPECT_EQ(launches.at(0)["total"]["mma"], (128 / 16) * (128 / 8) * (192 / 16));

  const std::vector<float> got = c.read();
  for (int i = 0; i < kRows; ++i) {
    for (int j = 0; j < kColumns; ++j) {
      double expected = 0;
      for (int k = 0; k < kDepth; ++k) expected += a.values[i * kDepth + k] * b.values[k * kColumns + j];
      ASSERT_NEAR(got[i * kColumns + j], expected, 1e-4) << "at " << i << ", " << j;
    }
  }
}

TEST_P(Triton, FlashAttentionIsRight) {
  constexpr int kHeads = 2, kLength = 384, kWidth = 128, kSize = kHeads * kLength * kWidth;
  constexpr float kScale = 0.125F;
  const Halves q(DType::F16, kSize, 1), k(DType::F16, kSize, 2), v(DType::F16, kSize, 3);
  const Buffer<uint16_t> out(kSize);
  run_triton_attention(Buffer(q.bits).pointer, Buffer(k.bits).pointer, Buffer(v.bits).pointer, out.pointer,
                       kHeads, kLength, kScale);

  const std::vector<uint16_t> got = out.read();
  for (int row = 0; row < kHeads * kLength; ++row) {
    std::vector<double> sums(kWidth);
    double mass = 0;
    for (int key = row - row % kLength; key <= row; ++key) {
      double score = 0;
      for (int d = 0; d < kWidth; ++d) score += q.values[row * kWidth + d] * k.values[key * kWidth + d];
      const double weight = std::exp(score * kScale);
      for (int d = 0; d < kWidth; ++d) sums[d] += weight * v.values[key * kWidth + d];
      mass += weight;
    }
    for (int d = 0; d < kWidth; ++d) {
      // The weights and the result, which is below 2, are each rounded to 11 bits.
      ASSERT_NEAR(attnc::decode(DType::F16, &got[row * kWidth + d]), sums[d] / mass, 0x1p-10 + 0x1p-11)
          << "in row " << row;
    }
  }
}

}  // namespace
}  // namespace gpusim::tests
