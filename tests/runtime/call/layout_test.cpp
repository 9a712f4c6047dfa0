#include "attnc/runtime/call/layout.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "attnc/runtime/kernel.h"
#include "support/calls.h"
#include "support/errors.h"

namespace attnc {
namespace {

std::set<const char*> bytes_under(const Tensor& tensor) {
  std::set<const char*> bytes;
  Shape index(tensor.rank());
  for (bool more = tensor.size() > 0; more; more = advance(index, tensor.shape())) {
    for (size_t n = 0; n < size_of(tensor.dtype()); ++n)
      bytes.insert(static_cast<const char*>(tensor.address(index)) + n);
  }
  return bytes;
}

TEST(Overlap, IsFoundExactlyWhenTwoViewsHaveAByteInCommon) {
  const std::vector<float> memory(1024);
  std::mt19937 random(0);
  const auto draw = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
  const auto draw_view = [&] {
    return Tensor(draw(2) == 0 ? DType::F16 : DType::F32, {draw(5), 1 + draw(4), 1 + draw(3)},
                  &memory[500 + draw(24)], {draw(61) - 30, draw(17) - 8, draw(5) - 1});
  };
  int shared = 0;
  for (int n = 0; n < 2000; ++n) {
    const Tensor a = draw_view();
    const Tensor b = draw_view();
    const std::set<const char*> first = bytes_under(a);
    const bool wanted =
        std::ranges::any_of(bytes_under(b), [&](const char* byte) { return first.contains(byte); });
    ASSERT_EQ(overlap(a, b), wanted) << "draw " << n;
    shared += wanted;
  }
  EXPECT_NEAR(shared, 1000, 800);
}

TEST(Overlap, OfLargeViewsWithGapsIsSettled) {
  const char byte = 0;
  const Tensor cache(DType::I8, {1 << 20, 2, 16, 8, 128}, &byte);
  const auto half = [&](int64_t which, int64_t first_slot) {
    const auto address = reinterpret_cast<uintptr_t>(&byte) + which * (1 << 14) + first_slot * (1 << 10);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing reads it
    return Tensor(DType::I8, {1 << 20, 1, 16, 8, 128}, reinterpret_cast<const void*>(address),
                  cache.strides());
  };
  EXPECT_FALSE(overlap(half(0, 0), half(1, 0)));
  EXPECT_TRUE(overlap(half(0, 1), half(1, 0)));
}

Tensors appending(const std::vector<double>& slots, const Tensor& k_pages, const Tensor& v_pages) {
  const Tensor fresh = Tensor::of(DType::F32, {3, 1, 2}, {1, 2, 3, 4, 5, 6});
  return {{"k", fresh},
          {"v", fresh},
          {"slots", testing::indices(slots)},
          {"k_pages", k_pages},
          {"v_pages", v_pages}};
}

TEST(Overlap, OfInputsThatAreUpdatedInPlaceIsRefusedUnlessTheyAreInterleaved) {
  const Kernel append(specs::find("paged_append"));
  const Tensor cache = Tensor::of(DType::F32, {2, 2, 1, 4}, std::vector<double>(16));
  EXPECT_REFUSED(append(appending({0, 1, 2}, cache.slice(3, 0, 2), cache.slice(3, 1, 3))),
                 "the output 'next_k_pages' overlaps 'v_pages'");
  append(appending({3, -1, -1}, cache.slice(3, 0, 2), cache.slice(3, 2, 4)));
  EXPECT_EQ(cache.slice(0, 1, 2).values(), (std::vector<double>{0, 0, 0, 0, 1, 2, 1, 2}));
}

TEST(Slots, ThatAreGivenTwiceAreRefusedAndNothingIsWritten) {
  const Tensor pages = Tensor::of(DType::F32, {2, 2, 1, 2}, std::vector<double>(8));
  EXPECT_REFUSED(Kernel(specs::find("paged_append"))(appending({3, 0, 3}, pages, pages.clone())),
                 "'slots' has 3 at both [0] and [2]");
  EXPECT_EQ(pages.values(), std::vector<double>(8));
}

TEST(Slots, MayRepeatInCachesThatAnotherIndexKeepsApart) {
  const Kernel write({"write", "", [](Spec& s) {
                        const Axis b("b", 2), t("t", 2);
                        const Input slots =
                            s.input("slots", {b, t}, {.types = index_types(), .domain = Domain::slots(3)});
                        s.output("cache", DType::F32, {b, 3})(b, slots(b, t)) = t + 1;
                      }});
  const auto with = [&](const std::vector<double>& slots) {
    return write({{"slots", Tensor::of(DType::I32, {2, 2}, slots)}}).at("cache").values();
  };
  EXPECT_EQ(with({0, 2, 2, 0}), (std::vector<double>{1, 0, 2, 2, 0, 1}));
  EXPECT_REFUSED(with({0, 2, 1, 1}), "at both [1, 0] and [1, 1]");
}

}  // namespace
}  // namespace attnc
