#include "attnc/runtime/kernel.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <latch>
#include <random>
#include <thread>

#include "attnc/dsl/error.h"
#include "attnc/runtime/kernel_cache.h"
#include "support/calls.h"

namespace attnc {
namespace {

using namespace testing;
using Body = std::function<void(int64_t)>;

/// The kernels that this process has needed, whether or not an earlier run left them on the disk. A test that
/// counts them has a head width of its own.
uint64_t kernels_loaded() {
  const CacheInfo info = cache_info();
  return info.compilations + info.disk_hits;
}

void thread_each(int64_t count, const Body& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int64_t index = 0; index < count; ++index) threads.emplace_back(body, index);
}

void backwards(int64_t count, const Body& body) {
  while (count > 0) body(--count);
}

/// A split decode, whose two stages meet in the workspace.
class SplitKernel : public ::testing::Test {
 protected:
  static Kernel kernel_with(int threads, ParallelFor parallel_for = {}) {
    return Kernel(specs::find("decode"), {},
                  {.schedule = {.splits = 5}, .threads = threads, .parallel_for = std::move(parallel_for)});
  }

  const Tensors inputs = small_inputs("decode", {{"batch", 3}, {"kv_len", 300}});
  const Kernel kernel = kernel_with(2);
  const Tensors wanted = kernel(inputs);
};

TEST_F(SplitKernel, AllocatesEveryOutput) { EXPECT_TRUE(matches_reference("decode", {}, inputs, wanted)); }

TEST_F(SplitKernel, WritesTheCallersOutputsAndAllocatesTheRest) {
  const Tensors own = spoiled({*wanted.find("out")});
  const Tensors outputs = kernel(inputs, {.outputs = own});
  EXPECT_EQ(outputs.at("out").data(), own.at("out").data());
  EXPECT_TRUE(same_bits(outputs, wanted));
}

TEST_F(SplitKernel, LeavesTheGapsOfInterleavedOutputsAlone) {
  const Tensor rows = spoiled({{"rows", Tensor::empty(DType::F32, {3, 4, 19})}}).at("rows");
  const Tensors own = {{"out", rows.slice(2, 0, 16)}, {"statistics", rows.slice(2, 17, 19)}};
  EXPECT_TRUE(same_bits(kernel(inputs, {.outputs = own}), wanted));
  EXPECT_THAT(bits_of(rows.slice(2, 16, 17)), ::testing::Each('\xff'));
}

TEST_F(SplitKernel, TakesAWorkspaceWithAnyContentsAndAlignmentAndStaysInsideIt) {
  constexpr size_t kMargin = 128;
  const size_t size = kernel.workspace_size(inputs);
  for (const size_t shift : {0, 1, 7, 16, 33, 63}) {
    const std::byte garbage{shift % 2 == 0 ? uint8_t{0xff} : uint8_t{0x7e}};
    std::vector<std::byte> memory(size + 2 * kMargin, garbage);
    const std::span workspace = std::span(memory).subspan(kMargin - shift, size);
    EXPECT_TRUE(same_bits(kernel(inputs, {.workspace = workspace}), wanted));
    EXPECT_LT(std::ranges::count(workspace, garbage), size);
    std::ranges::fill(workspace, garbage);
    EXPECT_EQ(std::ranges::count(memory, garbage), memory.size());
  }
}

TEST_F(SplitKernel, GivesTheSameBitsOnAnyPool) {
  EXPECT_TRUE(same_bits(kernel_with(3, thread_each)(inputs), wanted));
  EXPECT_TRUE(same_bits(kernel_with(3, backwards)(inputs), wanted));
}

TEST_F(SplitKernel, AsksAPoolForNoMoreThanItsThreads) {
  std::vector<int64_t> counts;
  const auto counting = [&](int64_t count, const Body& body) {
    counts.push_back(count);
    backwards(count, body);
  };
  kernel_with(1, counting)(inputs);
  EXPECT_THAT(counts, ::testing::IsEmpty());
  kernel_with(3, counting)(inputs);
  EXPECT_THAT(counts, ::testing::ElementsAre(3, 3));
}

TEST_F(SplitKernel, PassesOnAPoolsExceptionAndWorksAfterwards) {
  int failures = 1;
  const Kernel fragile = kernel_with(2, [&](int64_t count, const Body& body) {
    if (failures-- > 0) throw std::length_error("the pool is full");
    backwards(count, body);
  });
  EXPECT_THAT([&] { fragile(inputs); }, ::testing::ThrowsMessage<std::length_error>("the pool is full"));
  EXPECT_TRUE(same_bits(fragile(inputs), wanted));
}

TEST_F(SplitKernel, MayBeCalledAgainFromInsideItsPool) {
  const Tensors others = sample_inputs(Problem::of(specs::find("decode"), {}, inputs), Sampling::Full, 1);
  std::vector<Tensors> stolen;
  bool is_nested = false;
  const Kernel stealing = kernel_with(2, [&](int64_t count, const Body& body) {
    backwards(count, body);
    if (std::exchange(is_nested, true)) return;
    stolen.push_back(stealing(others));
    is_nested = false;
  });
  EXPECT_TRUE(same_bits(stealing(inputs), wanted));
  ASSERT_EQ(stolen.size(), 2);
  for (const Tensors& outputs : stolen) EXPECT_TRUE(same_bits(outputs, kernel(others)));
}

TEST(Kernel, GivesTheSameBitsForAnyThreadCount) {
  const std::pair<const char*, Options> problems[] = {
      {"sdpa", {{"q_len", 150}, {"kv_len", 600}}},
      {"decode", {{"batch", 1}, {"kv_len", 3000}}},
      {"paged", {{"batch", 2}, {"q_len", 2}, {"kv_len", 1000}}}};
  for (const auto& [spec, sizes] : problems) {
    const Tensors inputs = small_inputs(spec, sizes);
    const Tensors wanted = Kernel(specs::find(spec), {}, {.threads = 1})(inputs);
    for (const int threads : {0, 2, 3, 16})
      EXPECT_TRUE(same_bits(Kernel(specs::find(spec), {}, {.threads = threads})(inputs), wanted)) << spec;
  }
}

TEST(Kernel, ServesManyThreadsFromColdWithOneCompilation) {
  constexpr int kThreads = 8;
  const Kernel kernel(specs::find("decode"), {}, {.schedule = {.splits = 2}, .threads = 2});
  std::vector<Tensors> inputs(kThreads);
  std::vector<Tensors> outputs(kThreads);
  for (int n = 0; n < kThreads; ++n)
    inputs[n] = small_inputs("decode", {{"key_dim", 20}, {"kv_len", 30 + 9 * n}});

  const uint64_t before = kernels_loaded();
  std::latch start(kThreads);
  thread_each(kThreads, [&](int64_t n) {
    start.arrive_and_wait();
    for (int round = 0; round < 20; ++round) outputs[n] = kernel(inputs[n]);
  });
  EXPECT_EQ(kernels_loaded() - before, 1);
  for (int n = 0; n < kThreads; ++n) EXPECT_TRUE(matches_reference("decode", {}, inputs[n], outputs[n]));
}

TEST(Kernel, AThousandChangingCallsCompileAHandfulOfKernels) {
  const Tensors most = small_inputs("decode", {{"key_dim", 24}, {"batch", 8}, {"kv_len", 2000}});
  const Kernel kernel(specs::find("decode"), {}, {.threads = 1});
  std::minstd_rand random;
  const uint64_t before = kernels_loaded();
  for (int64_t step = 0; step < 1000; ++step) {
    const auto batch = static_cast<int64_t>(random() % 9);
    Tensors inputs = most;
    for (auto& [name, tensor] : inputs) tensor = tensor.slice(0, 0, batch);
    for (const char* name : {"k", "v"}) inputs.at(name) = inputs.at(name).slice(2, 0, 2 * step);
    const Options options = {{"scale", 0.1 + 1e-4 * static_cast<double>(step)}};
    const Tensors outputs = kernel(inputs, {.options = options});
    if (step % 111 == 0) {
      EXPECT_TRUE(matches_reference("decode", options, inputs, outputs));
    }
  }
  EXPECT_THAT(kernels_loaded() - before, ::testing::AllOf(::testing::Ge(1), ::testing::Le(4)));
}

TEST(Kernel, NumericOptionsAndSplitCountsCompileNothing) {
  const Tensors inputs = small_inputs("decode", {{"key_dim", 12}, {"kv_len", 200}});
  const uint64_t before = kernels_loaded();
  for (const int64_t n : {2, 3, 16, 500}) {
    const auto real = static_cast<double>(n);
    const Options options = {
        {"scale", 1 / real}, {"softcap", real}, {"window_left", n}, {"q_offset", 150 + n}};
    const Settings settings = {.schedule = {.splits = n}};
    const Tensors outputs = Kernel(specs::find("decode"), options, settings)(inputs);
    EXPECT_TRUE(matches_reference("decode", options, inputs, outputs));
    EXPECT_TRUE(
        same_bits(Kernel(specs::find("decode"), {}, settings)(inputs, {.options = options}), outputs));
  }
  EXPECT_EQ(kernels_loaded() - before, 1);
}

TEST(Kernel, ACallsOptionHoldsForThatCallAlone) {
  const Tensors inputs = small_inputs("decode", {{"kv_len", 50}});
  const Kernel kernel(specs::find("decode"), {{"scale", 0.5}});
  EXPECT_TRUE(
      matches_reference("decode", {{"scale", 0.1}}, inputs, kernel(inputs, {.options = {{"scale", 0.1}}})));
  EXPECT_TRUE(matches_reference("decode", {{"scale", 0.5}}, inputs, kernel(inputs)));
}

TEST(Kernel, PreparingCompilesAndWritesNothing) {
  const Tensors inputs = small_inputs("decode", {{"key_dim", 8}, {"kv_len", 50}});
  const Kernel kernel(specs::find("decode"));
  const Call call = {.outputs = spoiled({{"out", inputs.at("q")}})};
  const uint64_t before = kernels_loaded();
  kernel.prepare(inputs, call);
  EXPECT_EQ(kernels_loaded() - before, 1);
  EXPECT_TRUE(same_bits(call.outputs, spoiled(call.outputs)));
  EXPECT_TRUE(matches_reference("decode", {}, inputs, kernel(inputs, call)));
  EXPECT_EQ(kernels_loaded() - before, 1);
}

TEST(Kernel, ABatchOfOneWithABiasDoesNotSpoilAnEmptyBatch) {
  const Tensors two = small_inputs("sdpa", {{"batch", 2}, {"q_len", 3}, {"kv_len", 6}}, {{"bias", {}}});
  const Kernel kernel(specs::find("sdpa"));
  for (const int64_t batch : {2, 1, 0}) {
    Tensors inputs = two;
    for (auto& [name, tensor] : inputs) tensor = tensor.slice(0, 0, batch);
    EXPECT_TRUE(matches_reference("sdpa", {}, inputs, kernel(inputs)));
  }
}

TEST(Kernel, TheWorkspaceDoesNotGrowWithTheSequence) {
  const auto bytes_for = [](const char* spec, const Shape& queries, int64_t length,
                            const Schedule& schedule) {
    const Tensor keys = Tensor::empty(DType::F32, {1, 2, length, 16});
    return Kernel(specs::find(spec), {}, {.schedule = schedule, .threads = 2})
        .workspace_size({{"q", Tensor::empty(DType::F32, queries)}, {"k", keys}, {"v", keys}});
  };
  EXPECT_LE(bytes_for("sdpa", {1, 4, 40960, 16}, 40960, {}), bytes_for("sdpa", {1, 4, 4096, 16}, 4096, {}));
  EXPECT_LE(bytes_for("decode", {1, 4, 16}, 40960, {.splits = 8}),
            bytes_for("decode", {1, 4, 16}, 4096, {.splits = 8}));
}

/// A copy whose last position on `axis` lies more than 2^32 elements from its first. Only touched pages
/// exist.
Tensor spread(const Tensor& tensor, size_t axis) {
  Shape strides = tensor.strides();
  strides[axis] = (int64_t{5} << 30) / (tensor.shape()[axis] - 1);
  const size_t bytes = ((size_t{5} << 30) + tensor.size()) * size_of(tensor.dtype());
  void* memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw Error("cannot reserve the address space");
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  const Tensor copy(tensor.dtype(), tensor.shape(), memory, strides,
                    {memory, [bytes](void* start) { munmap(start, bytes); }});
  Shape index(tensor.rank());
  do {
    copy.set(index, tensor.get(index));
  } while (advance(index, tensor.shape()));
  return copy;
}

TEST(Kernel, ReachesOffsetsPast32Bits) {
  const std::tuple<const char*, Options, size_t> problems[] = {
      {"sdpa", {{"q_len", 40}, {"kv_len", 50}}, 2},
      {"decode", {{"batch", 2}, {"kv_len", 50}}, 0},
      {"varlen", {{"batch", 2}, {"q_len", 20}, {"kv_len", 25}}, 0},
      {"paged", {{"batch", 2}, {"q_len", 2}, {"kv_len", 64}}, 0}};
  for (const auto& [spec, sizes, axis] : problems) {
    const Kernel kernel(specs::find(spec));
    Tensors inputs = small_inputs(spec, sizes);
    const Tensors wanted = kernel(inputs);
    Call call = {.outputs = spoiled(wanted)};
    for (Tensors* tensors : {&inputs, &call.outputs}) {
      for (auto& [name, tensor] : *tensors) {
        if (is_float(tensor.dtype()) && axis + 1 < tensor.rank()) tensor = spread(tensor, axis);
      }
    }
    EXPECT_TRUE(same_bits(kernel(inputs, call), wanted)) << spec;
  }
}

/// Sequences with a few keys and with several splits' worth, and with few queries and many.
class BatchInvariant : public ::testing::Test {
 protected:
  static Kernel kernel_of(const char* spec) {
    return Kernel(specs::find(spec), {{"causal", true}}, {.schedule = {.batch_invariant = true}});
  }

  static Tensors rows_of(Tensors tensors, int64_t begin, int64_t end) {
    for (auto& [name, tensor] : tensors) tensor = tensor.slice(0, begin, end);
    return tensors;
  }

  static Tensor indices_of(const Shape& values) { return indices({values.begin(), values.end()}); }

  void expect_invariant_padded(const char* spec, Options sizes) const {
    sizes.insert({{"batch", 4}, {"kv_len", 4200}});
    Tensors batch = small_inputs(spec, sizes);
    batch.emplace("kv_lengths", indices_of(lengths));
    const Kernel kernel = kernel_of(spec);
    const Tensors together = kernel(batch);
    EXPECT_TRUE(matches_reference(spec, {{"causal", true}}, batch, together));
    for (int64_t b = 0; b < 4; ++b) {
      for (const int64_t padding : {0, 37, 1100}) {
        Tensors alone = rows_of(batch, b, b + 1);
        for (const char* name : {"k", "v"}) alone.at(name) = alone.at(name).slice(2, 0, lengths[b] + padding);
        EXPECT_TRUE(same_bits(kernel(alone), rows_of(together, b, b + 1))) << b << " padded by " << padding;
      }
    }
  }

  const Shape lengths = {2500, 45, 1025, 3000};
  const Shape q_offsets = {0, 1, 41, 44, 70};
  const Shape kv_offsets = {0, 2500, 2545, 3570, 6570};
};

TEST_F(BatchInvariant, DecodeHasTheSameBitsAloneAndWithAnyPadding) { expect_invariant_padded("decode", {}); }

TEST_F(BatchInvariant, SdpaHasTheSameBitsAloneAndWithAnyPadding) {
  for (const int64_t queries : {1, 5, 40}) expect_invariant_padded("sdpa", {{"q_len", queries}});
}

TEST_F(BatchInvariant, VarlenHasTheSameBitsAlone) {
  Tensors batch = small_inputs("varlen", {{"batch", 4}, {"total_q", 75}, {"total_kv", 6600}});
  batch.at("q_offsets") = indices_of(q_offsets);
  batch.at("kv_offsets") = indices_of(kv_offsets);
  const Kernel kernel = kernel_of("varlen");
  const Tensors together = kernel(batch);
  EXPECT_TRUE(matches_reference("varlen", {{"causal", true}}, batch, together));
  for (int64_t b = 0; b < 4; ++b) {
    const Tensors alone = {{"q", batch.at("q").slice(0, q_offsets[b], q_offsets[b + 1])},
                           {"k", batch.at("k").slice(0, kv_offsets[b], kv_offsets[b + 1])},
                           {"v", batch.at("v").slice(0, kv_offsets[b], kv_offsets[b + 1])},
                           {"q_offsets", indices_of({0, q_offsets[b + 1] - q_offsets[b]})},
                           {"kv_offsets", indices_of({0, lengths[b]})}};
    EXPECT_TRUE(same_bits(kernel(alone), rows_of(together, q_offsets[b], q_offsets[b + 1]))) << b;
  }
}

TEST_F(BatchInvariant, PagedHasTheSameBitsAloneAndWithAnyTableWidth) {
  Tensors batch = small_inputs("paged", {{"batch", 4}, {"total_q", 75}, {"kv_len", 4200}});
  batch.at("q_offsets") = indices_of(q_offsets);
  batch.at("kv_lengths") = indices_of(lengths);
  const Kernel kernel = kernel_of("paged");
  const Tensors together = kernel(batch);
  EXPECT_TRUE(matches_reference("paged", {{"causal", true}}, batch, together));
  for (int64_t b = 0; b < 4; ++b) {
    for (const int64_t spare : {0, 70}) {
      Tensors alone = batch;
      alone.at("q") = batch.at("q").slice(0, q_offsets[b], q_offsets[b + 1]);
      alone.at("q_offsets") = indices_of({0, q_offsets[b + 1] - q_offsets[b]});
      alone.at("kv_lengths") = indices_of({lengths[b]});
      alone.at("page_table") =
          batch.at("page_table").slice(0, b, b + 1).slice(1, 0, (lengths[b] + 15) / 16 + spare);
      EXPECT_TRUE(same_bits(kernel(alone), rows_of(together, q_offsets[b], q_offsets[b + 1]))) << b;
    }
  }
}

}  // namespace
}  // namespace attnc
