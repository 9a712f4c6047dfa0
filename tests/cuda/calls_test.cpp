// Calls on a GPU: streams, graphs, contexts, guards and mistakes.

#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include <thread>

#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/cuda/module.h"
#include "attnc/runtime/kernel_cache.h"
#include "cuda/device.h"
#include "support/calls.h"
#include "support/errors.h"
#include "support/kernels.h"

namespace attnc::testing {
namespace {

using ::testing::HasSubstr;

/// One spec at one size, with samples on both sides.
struct Case {
  Case(std::string name, const Options& sizes, const decltype(Config::inputs)& optional = {},
       const Schedule& pins = {.splits = 2})
      : spec(std::move(name)),
        problem(small_problem(spec, sizes, optional)),
        kernel(specs::find(spec), {}, {pins, "cuda"}),
        here(sample_inputs(problem, Sampling::Full)),
        there(cuda::upload(here, kGpu)) {}

  ::testing::AssertionResult gave(const Tensors& outputs, void* stream = nullptr) const {
    return matches_reference(spec, {}, here, cuda::download(outputs, stream));
  }

  /// Outputs on the GPU that hold NaN.
  Tensors blank_outputs() const {
    Tensors outputs;
    for (const FuncDecl* output : problem.algorithm.outputs()) {
      const Tensor tensor = cuda::empty(output->dtype, problem.shape_of(output->shape), kGpu);
      cuda::fill_bytes(tensor, 0xff);
      outputs.emplace(output->name, tensor);
    }
    return outputs;
  }

  /// Changes what an input holds, on both sides, where it lies.
  void change(const std::string& name, const std::vector<double>& values) {
    Tensor& tensor = here.at(name);
    tensor = Tensor::of(tensor.dtype(), tensor.shape(), values);
    overwrite(there.at(name), tensor);
  }

  std::string spec;
  Problem problem;
  Kernel kernel;
  Tensors here;
  Tensors there;
};

const Options kDecodeSizes = {{"dtype", "f16"}, {"batch", 3}, {"kv_len", 100}};

Case decode_case() { return {"decode", kDecodeSizes, {{"kv_lengths", {}}}}; }

/// Three sequences of two queries, with four pages of eight keys each.
Case paged_case(const Schedule& pins = {.splits = 2}) {
  return {
      "paged", {{"dtype", "f16"}, {"batch", 3}, {"total_q", 6}, {"page_size", 8}, {"kv_len", 32}}, {}, pins};
}

cuda::Handle current_context() {
  cuda::Handle context = nullptr;
  cuda::driver().ctx_get_current(&context);
  return context;
}

// Where tensors lie.

TEST(CudaCalls, OutputsLieWhereTheInputsDoAndHaveTheSameBits) {
  const Case decode = decode_case();
  const Tensors on_gpu = decode.kernel(decode.there);
  const Tensors on_host = decode.kernel(decode.here);
  EXPECT_EQ(on_gpu.at("out").device(), kGpu);
  EXPECT_TRUE(on_host.at("out").device().is_host());
  EXPECT_TRUE(decode.gave(on_gpu));
  EXPECT_TRUE(same_bits(cuda::download(on_gpu), on_host));
}

TEST(CudaCalls, AutoTakesTheGpuForEitherKindOfTensor) {
  const Case decode = decode_case();
  const Kernel kernel(specs::find("decode"), {}, {{.splits = 2}, "auto"});
  EXPECT_EQ(resolve_target("auto").device, kGpu);
  EXPECT_TRUE(decode.gave(kernel(decode.there)));
  EXPECT_TRUE(same_bits(kernel(decode.here), decode.kernel(decode.here)));
}

TEST(CudaCalls, OneKernelServesAlignedAndMisalignedTensorsInTurn) {
  Case decode = decode_case();
  const Tensors aligned = decode.there;
  EXPECT_TRUE(decode.gave(decode.kernel(aligned)));
  for (const char* name : {"q", "k", "v"}) {
    const Tensor& tensor = decode.here.at(name);
    const auto room = std::make_shared<Tensor>(Tensor::empty(tensor.dtype(), {tensor.size() + 1}));
    const Tensor shifted(tensor.dtype(), tensor.shape(), room->address(Shape{1}), {}, room);
    copy_elements(tensor, shifted);
    decode.there.at(name) = cuda::upload(shifted, kGpu);
    ASSERT_TRUE(is_misaligned(decode.there.at(name)));
  }
  EXPECT_TRUE(decode.gave(decode.kernel(decode.there)));
  EXPECT_TRUE(decode.gave(decode.kernel(aligned)));
}

TEST(CudaCalls, AnOutputOnTheHostKeepsItsGaps) {
  const Case decode = decode_case();
  const Tensor wide = filled(DType::F16, {3, 4, 24}, 7);
  const Tensors outputs = decode.kernel(decode.here, {.outputs = {{"out", wide.slice(2, 8, 24)}}});
  EXPECT_TRUE(matches_reference("decode", {}, decode.here, outputs));
  EXPECT_THAT(wide.slice(2, 0, 8).values(), ::testing::Each(7));
}

TEST(CudaCalls, NumericOptionsChangeFromCallToCallWithoutCompiling) {
  const Case decode = decode_case();
  decode.kernel.prepare(decode.there);
  const uint64_t before = cache_info().compilations;
  for (const double scale : {0.5, -0.125}) {
    const Options options = {{"scale", scale}};
    EXPECT_TRUE(matches_reference("decode", options, decode.here,
                                  cuda::download(decode.kernel(decode.there, {.options = options}))));
  }
  EXPECT_EQ(cache_info().compilations, before);
}

// Streams and graphs.

TEST(CudaCalls, WorkAndItsOwnMemoryFollowTheCallersStream) {
  const Case decode = decode_case();
  const Stream stream;
  EXPECT_TRUE(decode.gave(decode.kernel(decode.there, {.stream = stream.handle()}), stream.handle()));
}

TEST(CudaCalls, ACapturedCallFollowsNewLengthsAndPageTables) {
  Case paged = paged_case();
  const Stream stream;
  const cuda::StatusWord word(kGpu);
  const Workspace workspace(paged.kernel.workspace_size(paged.there));
  const Call call{.outputs = paged.blank_outputs(),
                  .workspace = workspace.span(),
                  .stream = stream.handle(),
                  .status = word.address()};
  paged.kernel.prepare(paged.there, call);
  const Graph graph(stream, [&] { paged.kernel(paged.there, call); });
  EXPECT_TRUE(std::isnan(cuda::download(call.outputs.at("out")).values()[0])) << "a launch missed the stream";

  graph.replay();
  EXPECT_TRUE(paged.gave(call.outputs, stream.handle()));
  paged.change("kv_lengths", {5, 32, 0});
  paged.change("q_offsets", {0, 1, 5, 5});
  paged.change("page_table", {3, -1, -1, -1, 11, 0, 7, 2, -1, -1, -1, -1});
  graph.replay();
  EXPECT_TRUE(paged.gave(call.outputs, stream.handle()));
  EXPECT_EQ(word.take(stream.handle()), 0);
}

// Contexts and threads.

TEST(CudaCalls, ThreadsWithNoContextCallAtOnceAndAreLeftWithNone) {
  const Case decode = decode_case();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      EXPECT_TRUE(decode.gave(decode.kernel(decode.there)));
      EXPECT_EQ(current_context(), nullptr);
    });
  }
}

TEST(CudaCalls, RunInTheCallersOwnContextEvenOneMadeAnew) {
  const Case decode = decode_case();
  EXPECT_TRUE(decode.gave(decode.kernel(decode.there)));
  for (int round = 0; round < 2; ++round) {
    cuda::Handle own = nullptr;
    test_driver().ctx_create(&own, 0, cuda::properties(kGpu).handle);
    {
      const Stream stream;
      const Tensors inputs = cuda::upload(decode.here, kGpu);
      EXPECT_TRUE(decode.gave(decode.kernel(inputs, {.stream = stream.handle()}), stream.handle()));
    }
    EXPECT_EQ(current_context(), own);
    test_driver().ctx_destroy(own);
  }
}

// Guards.

/// Runs with a bad entry in one input, and expects the rows [begin, end) of the output to be zero, and the
/// first `spared` to be as they were.
void expect_guard(Case use, const std::string& input, const std::vector<double>& values, int64_t begin,
                  int64_t end, int64_t spared) {
  SCOPED_TRACE(fmt::format("{} = [{}]", input, fmt::join(values, ", ")));
  const cuda::StatusWord word(kGpu);
  const Tensor good = cuda::download(use.kernel(use.there, {.status = word.address()}).at("out"));
  EXPECT_EQ(word.take(), 0);

  use.change(input, values);
  const Tensor out = cuda::download(
      use.kernel(use.there, {.outputs = use.blank_outputs(), .status = word.address()}).at("out"));
  EXPECT_THAT(use.kernel.explain(word.take(), use.there), HasSubstr("the values of '" + input + "' must be"));
  EXPECT_EQ(word.take(), 0);
  EXPECT_THAT(out.slice(0, begin, end).values(), ::testing::Each(0));
  EXPECT_EQ(out.slice(0, 0, spared).values(), good.slice(0, 0, spared).values());

  const Tensor unwatched = cuda::download(use.kernel(use.there, {.outputs = use.blank_outputs()}).at("out"));
  EXPECT_EQ(bits_of(unwatched), bits_of(out)) << "a null status word changes the result";
  EXPECT_REFUSED(use.kernel(use.here), input);
}

TEST(CudaGuards, ABadLengthZeroesItsSequence) {
  expect_guard(decode_case(), "kv_lengths", {100, 101, 100}, 1, 2, 1);
  expect_guard(decode_case(), "kv_lengths", {100, 100, -1}, 2, 3, 2);
  expect_guard(paged_case(), "kv_lengths", {32, 1 << 30, 32}, 2, 4, 2);
}

TEST(CudaGuards, ABadPageZeroesItsSequence) {
  for (const double page : {-1, 12, 1 << 30}) {
    const Case paged = paged_case();
    std::vector<double> table = paged.here.at("page_table").values();
    table[6] = page;
    expect_guard(paged, "page_table", table, 2, 4, 2);
  }
}

TEST(CudaGuards, AKernelThatRunsBesideTheChecksLeavesWhatTheyClear) {
  for (const Schedule& pins : {Schedule{.splits = 1}, Schedule{.split_total = 8}}) {
    expect_guard(paged_case(pins), "kv_lengths", {32, 33, 32}, 2, 4, 2);
    expect_guard(paged_case(pins), "q_offsets", {0, 6, 0, 6}, 0, 6, 0);
  }
}

TEST(CudaGuards, ABadKeyOffsetZeroesItsSequenceAndABadQueryOffsetAll) {
  const auto varlen = [] {
    return Case("varlen", {{"dtype", "f16"}, {"batch", 3}, {"total_q", 60}, {"total_kv", 90}});
  };
  expect_guard(varlen(), "kv_offsets", {0, 30, 60, 1 << 30}, 40, 60, 40);
  expect_guard(varlen(), "kv_offsets", {0, 30, 60, 50}, 40, 60, 40);
  expect_guard(varlen(), "q_offsets", {0, 20, 40, 1 << 30}, 0, 60, 0);
  expect_guard(varlen(), "q_offsets", {0, 20, 40, -5}, 0, 60, 0);
}

// Mistakes.

TEST(CudaMistakes, TensorsMustLieTogetherAndSuitTheTarget) {
  const Case decode = decode_case();
  decode.kernel.prepare(decode.there);
  Tensors mixed = decode.there;
  mixed.at("v") = decode.here.at("v");
  EXPECT_REFUSED(decode.kernel(mixed), "'v' is on the host, but 'k' is on GPU 0");
  EXPECT_REFUSED(decode.kernel(decode.here, {.outputs = decode.blank_outputs()}), "'lse' is on GPU 0");
  EXPECT_REFUSED(resolve_target("cpu", kGpu), "the tensors are on GPU 0, but the target is 'cpu'");
  EXPECT_REFUSED(run_reference(decode.problem, decode.there), "is on GPU 0");
}

TEST(CudaMistakes, AreRefusedBeforeAnyLaunch) {
  const Case decode = decode_case();
  const Tensors outputs = decode.blank_outputs();
  const auto call = [&](const Options& options, std::span<std::byte> workspace = {}) {
    decode.kernel(decode.there, {outputs, options, workspace});
  };
  const Workspace workspace(decode.kernel.workspace_size(decode.there) - 1);
  EXPECT_REFUSED(call({}, workspace.span()), "the workspace has", "but this call needs");
  decode.kernel.prepare(decode.there, {outputs, {{"scale", 1.0}}});
  EXPECT_REFUSED(call({{"scale", 1e300}}), "'scale' must be finite in f32");
  decode.kernel.prepare(decode.there, {outputs, {{"window_left", 1}}});
  EXPECT_REFUSED(call({{"window_left", -2}}), "window_left is -2");

  Tensors inputs = decode.there;
  inputs.at("k") = Tensor(DType::F16, inputs.at("k").shape(), nullptr, {}, {}, kGpu);
  EXPECT_REFUSED(decode.kernel(inputs, {outputs}), "'k' has a null address");
  EXPECT_TRUE(same_bits(cuda::download(outputs), spoiled(cuda::download(outputs))));
}

TEST(CudaMistakes, AGridPastCudasLimitIsRefused) {
  // Nothing is launched, so the addresses only have to be apart.
  const Tensor memory = cuda::empty(DType::F32, {64}, kGpu);
  constexpr int64_t kRows = int64_t{1} << 44;
  const auto view = [&](int64_t offset, const Shape& shape, const Shape& strides) {
    return Tensor(DType::F32, shape, memory.slice(0, offset, offset + 1).data(), strides, {}, kGpu);
  };
  const Tensors inputs = {{"parts", view(0, {1, kRows, 1}, {0, 0, 0})},
                          {"parts_lse", view(8, {1, kRows}, {0, 0})}};
  const Tensors outputs = {{"out", view(16, {kRows, 1}, {2, 1})}, {"lse", view(17, {kRows}, {2})}};
  const Kernel merge(specs::find("merge"), {}, {{.splits = 1}, "cuda"});
  EXPECT_REFUSED(merge(inputs, {outputs}), "blocks, but CUDA can launch 2147483647");
}

// These need the interpreter, with an sm_80 and an sm_75 in that order.

TEST(SimulatedDevices, EachGetsItsOwnCodeAndTuningKey) {
  const Case decode = decode_case();
  const Device second = Device::cuda(1);
  const Tensors inputs = cuda::upload(decode.here, second);
  const cuda::ContextScope callers(kGpu);
  for (const Tensors* tensors : {&decode.there, &inputs, &decode.there}) {
    const Tensors outputs = decode.kernel(*tensors);
    EXPECT_EQ(outputs.at("out").device(), tensors->at("q").device());
    EXPECT_TRUE(decode.gave(outputs));
    EXPECT_EQ(current_context(), callers.handle());
  }
  EXPECT_EQ(resolve_target("cuda", second).name(), "cuda:sm_75");
  EXPECT_NE(resolve_target("cuda", second).model, resolve_target("cuda", kGpu).model);

  Tensors mixed = decode.there;
  mixed.at("q") = inputs.at("q");
  EXPECT_REFUSED(decode.kernel(mixed), "'q' is on GPU 1, but 'k' is on GPU 0");
}

TEST(SimulatedDevices, TensorsOfTheHostGoToTheFirstWhateverTheCallersContext) {
  const Case decode = decode_case();
  const cuda::ContextScope callers(Device::cuda(1));
  EXPECT_EQ(resolve_target("cuda").device, kGpu);
  EXPECT_TRUE(same_bits(decode.kernel(decode.here), cuda::download(decode.kernel(decode.there))));
}

TEST(SimulatedDevices, CodeForANewerGpuIsRefused) {
  EXPECT_REFUSED(Kernel(specs::find("decode"), {}, {.target = "cuda:sm_120"}),
                 "is sm_80, so it cannot run the target 'cuda:sm_120'");
}

TEST(SimulatedDevices, AModuleThatDoesNotLoadNamesBothRefusals) {
  const auto module = cuda::load_source(R"(extern "C" __global__ void f() {})", cuda::find_arch("sm_120"));
  EXPECT_THAT([&] { module->function(cuda::ContextScope(kGpu), "f", 0); },
              ::testing::ThrowsMessage<Error>(AllOf(HasSubstr("for the cubin: CUDA_ERROR_NO_BINARY_FOR_GPU"),
                                                    HasSubstr("for the PTX: CUDA_ERROR_INVALID_PTX"))));
}

}  // namespace
}  // namespace attnc::testing
