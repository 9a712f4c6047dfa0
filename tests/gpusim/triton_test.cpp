// An interpreter that shared attnc's misreading of the manual would prove nothing, so it is held to the code
// of another compiler.

#include <cmath>
#include <numeric>
#include <random>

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

struct TritonBoxes : testing::Test {
  ScopedContext context{Sm90};

  /// Triton passes each matrix as a map, and then its two extents and two strides, which these kernels leave
  /// unread.
  template <class... Last>
  static nlohmann::json run(const std::string& name, std::array<unsigned, 3> grid,
                            const std::vector<MapArguments>& matrices, Last... last) {
    const auto [entry, shared_bytes] = load_triton(name);
    std::vector<EncodedMap> maps;
    for (const MapArguments& matrix : matrices) maps.push_back(matrix.encode());
    std::vector<void*> arguments;
    uint64_t zero = 0;
    for (EncodedMap& map : maps) arguments.insert(arguments.end(), {&map, &zero, &zero, &zero, &zero});
    arguments.insert(arguments.end(), {&last..., &zero, &zero});
    const LaunchConfig config{{grid[0], grid[1], grid[2]}, {128, 1, 1}, shared_bytes};
    return count([&, entry = entry] { check(cuLaunchKernelEx(&config, entry, arguments.data(), nullptr)); })
        .at(0)["total"];
  }
};

TEST_F(TritonBoxes, MatmulWithATransposedFactorAddsItsSpans) {
  constexpr int kRows = 104, kColumns = 40, kDepth = 300;
  const Halves a(DType::BF16, kDepth * kRows, 1), b(DType::BF16, kDepth * kColumns, 2);
  const Buffer c(std::vector<float>(kRows * kColumns, 1));
  const nlohmann::json counts =
      run("boxed_matmul", {2, 2, 2},
          {{MapBF16, Buffer(a.bits).pointer, {kRows, kDepth}, {2 * kRows}, {64, 32}, 3},
           {MapBF16, Buffer(b.bits).pointer, {kColumns, kDepth}, {2 * kColumns}, {32, 32}, 2},
           {MapF32, c.pointer, {kColumns, kRows}, {4 * kColumns}, {32, 64}, 3}},
          160);
  EXPECT_EQ(counts["bulk_loads"], 8 * 2 * (160 / 32));
  EXPECT_EQ(counts["bulk_stores"], 8);
  EXPECT_EQ(counts["fp8_mma"], 0);

  const std::vector<float> got = c.read();
  for (int at = 0; at < kRows * kColumns; ++at) {
    double expected = 1;
    for (int k = 0; k < kDepth; ++k)
      expected += a.values[k * kRows + at / kColumns] * b.values[k * kColumns + at % kColumns];
    ASSERT_NEAR(got[at], expected, 1e-4) << "at " << at;
  }
}

TEST_F(TritonBoxes, Fp8ProductsAreExact) {
  std::mt19937 engine(1);
  // The bytes of -1, 0, 1 and 2.
  const auto draw = [&](size_t size, std::array<uint8_t, 4> codes) {
    std::pair<std::vector<uint8_t>, std::vector<int>> drawn;
    while (drawn.first.size() < size) {
      drawn.second.push_back(static_cast<int>(engine() % 4) - 1);
      drawn.first.push_back(codes[drawn.second.back() + 1]);
    }
    return drawn;
  };
  const auto [a_bytes, a] = draw(64 * 32, {0xb8, 0, 0x38, 0x40});
  const auto [b_bytes, b] = draw(64 * 32, {0xbc, 0, 0x3c, 0x40});
  const auto [c_bytes, c] = draw(16 * 64, {0xb8, 0, 0x38, 0x40});
  const Buffer<uint16_t> out(64 * 16);
  const nlohmann::json counts = run("boxed_fp8", {1, 1, 1},
                                    {{MapU8, Buffer(a_bytes).pointer, {32, 64}, {32}, {32, 64}, 1},
                                     {MapU8, Buffer(b_bytes).pointer, {32, 64}, {32}, {32, 64}, 1},
                                     {MapU8, Buffer(c_bytes).pointer, {64, 16}, {64}, {64, 16}, 2},
                                     {MapF16, out.pointer, {16, 64}, {32}, {16, 64}, 1}});
  EXPECT_EQ(counts["fp8_mma"], (64 / 16) * (64 / 8 * 32 / 16 + 16 / 8 * 64 / 16));
  EXPECT_EQ(counts["mma"], counts["fp8_mma"]);

  const std::vector<uint16_t> got = out.read();
  for (int at = 0; at < 64 * 16; ++at) {
    double expected = 0;
    for (int j = 0; j < 64; ++j) {
      uint8_t first = 0;
      attnc::encode(DType::F8, std::inner_product(&a[at / 16 * 32], &a[at / 16 * 32] + 32, &b[j * 32], 0),
                    &first);
      expected += attnc::decode(DType::F8, &first) * c[at % 16 * 64 + j];
    }
    ASSERT_EQ(attnc::decode(DType::F16, &got[at]), expected) << "at " << at;
  }
}

}  // namespace
}  // namespace gpusim::tests
