// Whatever lies past a length must not reach a result, though a gather brings it into a tile.

#include "attnc/specs/blocks.h"
#include "support/calls.h"
#include "support/gradients.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

void listed_keys(Spec& s) {
  const specs::PaddedBatch a(s);
  const auto& [h, g, d, e] = a.heads;
  const Axis n("n", s.dim("listed", 24));
  const Expr j =
      s.input("keys", {a.b, n}, {.types = index_types(), .domain = Domain::index(a.kv_len)})(a.b, n);
  const Softmax p = softmax(n, sum(d, a.query() * a.k(a.b, a.heads.group(), j, d)), j < a.j.extent());
  a.output(s, sum(n, p * a.v(a.b, a.heads.group(), j, e)));
}

void expect_no_nan_from_past_the_length(const Variant& variant, Options sizes) {
  constexpr int64_t kLength = 21;
  sizes.insert({{"heads", 1}, {"key_dim", 16}, {"q_len", 20}, {"kv_len", 32}});
  const Problem problem = Problem::example(variant, {sizes, {{"kv_lengths", {}}}});
  const Tensors inputs = sample_inputs(problem, Sampling::Full);
  inputs.at("kv_lengths").set(Shape{0}, kLength);
  for (const char* name : {"k", "v"}) {
    const Tensor unused = inputs.at(name).slice(2, kLength, 32);
    Shape index(unused.rank());
    do unused.set(index, kNaN);
    while (advance(index, unused.shape()));
  }
  const Tensors outputs = run_on_garbage(Kernel(variant, sizes, {.target = native_target()}), inputs, {});
  for (const auto& [name, tensor] : outputs)
    EXPECT_TRUE(std::ranges::none_of(tensor.values(), [](double x) { return std::isnan(x); })) << name;
  EXPECT_TRUE(match_reference(problem, inputs, outputs));
}

TEST(Gather, OfBlocksIgnoresWhatLiesPastALength) {
  expect_no_nan_from_past_the_length(with_gradients(specs::find("block_sparse"), {"q", "k", "v"}),
                                     {{"block_size", 16}, {"table_width", 2}});
}

TEST(Gather, OfAUsersOwnIgnoresItToo) {
  expect_no_nan_from_past_the_length({"listed_keys", "", listed_keys}, {{"dtype", "f16"}});
}

}  // namespace
}  // namespace attnc::testing
