// Lesson 6: the JIT in a host application, on the host's own memory. One kernel serves a growing cache.

#include <attnc/dsl/error.h>
#include <attnc/runtime/kernel.h>
#include <attnc/runtime/kernel_cache.h>
#include <attnc/specs/catalogue.h>

#include <cmath>
#include <cstdio>

using namespace attnc;

int main() {
  constexpr int64_t kHeads = 4, kCapacity = 100, kWidth = 32;
  std::vector<float> query(kHeads * kWidth), keys(kCapacity * kWidth), values(kCapacity * kWidth),
      result(kHeads * kWidth);

  // A Tensor is a view: nothing is copied.
  const Tensor q(DType::F32, {1, kHeads, kWidth}, query.data());
  const Tensor k(DType::F32, {1, 1, kCapacity, kWidth}, keys.data());
  const Tensor v(DType::F32, {1, 1, kCapacity, kWidth}, values.data());
  const Call call{.outputs = {{"out", Tensor(DType::F32, q.shape(), result.data())}}};

  const Kernel decode(specs::find("decode"));
  for (int64_t length = 1; length <= kCapacity; ++length) {
    values[(length - 1) * kWidth] = static_cast<float>(length);
    decode({{"q", q}, {"k", k.slice(2, 0, length)}, {"v", v.slice(2, 0, length)}}, call);
  }
  std::printf("100 steps compiled %d kernels, and the last gave %g\n",
              static_cast<int>(cache_info().compilations), result[0]);

  try {
    decode({{"q", q}, {"k", k}, {"v", v.slice(2, 0, 5)}});
  } catch (const UserError& error) {
    std::printf("a mistake is an exception, before any work: %s\n", error.what());
    return std::abs(result[0] - 50.5) < 1e-3 ? 0 : 1;
  }
  return 1;
}
