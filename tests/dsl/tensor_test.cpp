#include "attnc/dsl/tensor.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "attnc/dsl/ops.h"
#include "support/errors.h"

namespace attnc {
namespace {

using ::testing::ElementsAre;

double from_bits(DType dtype, uint64_t bits) { return decode(dtype, &bits); }

uint64_t to_bits(DType dtype, double value) {
  uint64_t bits = 0;
  encode(dtype, value, &bits);
  return bits;
}

double rounded(DType dtype, double value) { return from_bits(dtype, to_bits(dtype, value)); }

TEST(ElementTypes, EverySmallFloatRoundTrips) {
  for (const auto& [dtype, wanted_nans] : {std::pair{DType::F16, 2046}, {DType::BF16, 254}, {DType::F8, 2}}) {
    int nans = 0;
    for (uint64_t bits = 0; bits >> (8 * size_of(dtype)) == 0; ++bits) {
      const double value = from_bits(dtype, bits);
      if (std::isnan(value)) {
        ++nans;
      } else {
        ASSERT_EQ(to_bits(dtype, value), bits) << to_string(dtype);
      }
    }
    EXPECT_EQ(nans, wanted_nans) << to_string(dtype);
    EXPECT_TRUE(std::isnan(rounded(dtype, std::nan(""))));
  }
}

TEST(ElementTypes, EveryTieRoundsToEvenAndAllElseToTheNearest) {
  for (const DType dtype : {DType::F16, DType::BF16, DType::F8}) {
    for (uint64_t bits = 0; std::isfinite(from_bits(dtype, bits + 1)); ++bits) {
      const double tie = (from_bits(dtype, bits) + from_bits(dtype, bits + 1)) / 2;
      ASSERT_EQ(to_bits(dtype, tie), bits + bits % 2) << to_string(dtype);
      ASSERT_EQ(to_bits(dtype, std::nextafter(tie, 0)), bits) << to_string(dtype);
      ASSERT_EQ(to_bits(dtype, std::nextafter(tie, kInfinity)), bits + 1) << to_string(dtype);
    }
  }
}

TEST(ElementTypes, BitPatternsMeanWhatTheFormatsSay) {
  EXPECT_EQ(from_bits(DType::F16, 0xc100), -2.5);
  EXPECT_EQ(from_bits(DType::F16, 0x0001), 0x1p-24);
  EXPECT_EQ(from_bits(DType::F16, 0x7bff), 65504);
  EXPECT_EQ(from_bits(DType::F8, 0x38), 1);
  EXPECT_EQ(from_bits(DType::F8, 0x01), 0x1p-9);
  EXPECT_EQ(from_bits(DType::F8, 0xfe), -448);
  EXPECT_EQ(from_bits(DType::Bool, 2), 1);
  for (uint32_t bits = 0; bits <= 0x7f80; ++bits) {
    ASSERT_EQ(from_bits(DType::BF16, bits), std::bit_cast<float>(bits << 16));
  }
}

TEST(ElementTypes, FloatsOverflowToInfinityButFp8AndIntegersSaturate) {
  EXPECT_EQ(rounded(DType::F16, 65519), 65504);
  EXPECT_EQ(rounded(DType::F16, 65520), kInfinity);
  EXPECT_EQ(rounded(DType::BF16, -1e300), -kInfinity);
  EXPECT_EQ(rounded(DType::F8, -kInfinity), -448);
  EXPECT_EQ(rounded(DType::E5M2, 1e6), 57344);
  EXPECT_EQ(rounded(DType::E5M2, 1.375), 1.5);
  EXPECT_EQ(from_bits(DType::E5M2, 0xfc), -kInfinity);
  EXPECT_EQ(rounded(DType::I8, 200), 127);
  EXPECT_EQ(rounded(DType::I8, -200), -128);
  EXPECT_EQ(rounded(DType::I32, 2.5), 2);
  EXPECT_EQ(rounded(DType::I32, std::nan("")), 0);
  EXPECT_EQ(to_bits(DType::I64, 1e30), uint64_t{INT64_MAX});
}

TEST(ElementTypes, NamesRoundTripAndOthersAreRefused) {
  for (const DType dtype : kAllDTypes) EXPECT_EQ(parse_dtype(to_string(dtype)), dtype);
  EXPECT_REFUSED(parse_dtype("bfl6"), "unknown type 'bfl6'; did you mean 'bf16'?");
}

Tensor two_by_three() { return Tensor::of(DType::F16, {2, 3}, {0, 1, 2, 3, 4, 5}); }

TEST(TensorViews, SlicesAndTransposesShareTheElements) {
  const Tensor whole = two_by_three();
  const Tensor view = whole.slice(1, 1, 3).transpose(0, 1);
  EXPECT_THAT(view.values(), ElementsAre(1, 4, 2, 5));
  EXPECT_FALSE(view.is_contiguous());
  view.set(Shape{1, 0}, 9);
  EXPECT_THAT(whole.values(), ElementsAre(0, 1, 9, 3, 4, 5));
}

TEST(TensorViews, AViewKeepsItsMemoryAlive) {
  const Tensor row = two_by_three().slice(0, 1, 2);
  EXPECT_TRUE(row.is_contiguous());
  EXPECT_THAT(row.values(), ElementsAre(3, 4, 5));
}

TEST(TensorViews, FreedMemoryServesOneLaterTensorOfItsSize) {
  const Shape shape = {300, 1001};
  const void* freed = Tensor::empty(DType::F32, shape).data();
  const Tensor larger = Tensor::empty(DType::F32, {301, 1001});
  const Tensor first = Tensor::empty(DType::F32, shape), second = Tensor::empty(DType::F32, shape);
  EXPECT_NE(larger.data(), freed);
  EXPECT_EQ(first.data(), freed);
  EXPECT_NE(second.data(), freed);
}

TEST(TensorViews, StridesMayBeZeroOrNegative) {
  const float data[] = {1, 2, 3};
  EXPECT_THAT(Tensor(DType::F32, {2, 3}, data + 2, {0, -1}).values(), ElementsAre(3, 2, 1, 3, 2, 1));
}

TEST(TensorViews, ACloneIsRowMajorAndSeparate) {
  const Tensor whole = two_by_three();
  for (const Tensor& view : {whole, whole.transpose(0, 1), whole.slice(1, 0, 2), whole.slice(1, 2, 3)}) {
    const Tensor copy = view.clone();
    EXPECT_TRUE(copy.is_contiguous());
    EXPECT_NE(copy.data(), view.data());
    EXPECT_EQ(copy.values(), view.values());
  }
}

TEST(TensorViews, ScalarsAndEmptyTensorsWork) {
  EXPECT_THAT(Tensor::of(DType::I64, {}, {7}).clone().values(), ElementsAre(7));
  const Tensor none = two_by_three().slice(1, 3, 3).clone();
  EXPECT_EQ(describe(none), "f16[2, 0]");
  EXPECT_TRUE(none.values().empty());
}

TEST(TensorViews, BadShapesAreRefused) {
  EXPECT_REFUSED(Tensor::empty(DType::F32, Shape(9, 1)), "9 axes; the limit is 8");
  EXPECT_REFUSED(Tensor::empty(DType::F32, {2, -1}), "[2, -1] has a negative extent");
  EXPECT_REFUSED(Tensor::empty(DType::F32, {INT64_MAX, 0, 4}), "past the limit of 2^48 elements");
  EXPECT_REFUSED(Tensor(DType::F32, {2, 2}, nullptr, {1}), "2 axes but 1 strides");
  EXPECT_REFUSED(Tensor::of(DType::F32, {2}, {1}), "f32[2] needs 2 values, but 1 were given");
  EXPECT_REFUSED(two_by_three().slice(1, 2, 4), "f16[2, 3] has no positions [2, 4) on axis 1");
  EXPECT_REFUSED(two_by_three().transpose(0, 2), "f16[2, 3] has no axis 2");
}

}  // namespace
}  // namespace attnc
