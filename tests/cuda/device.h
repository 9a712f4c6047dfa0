#pragma once

#include <functional>
#include <span>

#include "attnc/runtime/cuda/context.h"
#include "attnc/runtime/cuda/memory.h"

/// What an application does with CUDA around its calls of attnc.
namespace attnc::testing {

inline constexpr Device kGpu{0};

/// The driver functions that attnc itself has no use for.
struct TestDriver {
  using Handle = cuda::Handle;
  template <typename... Args>
  using Function = cuda::DriverFunction<Args...>;

  const cuda::Library& library = cuda::driver().library;
  Function<Handle*, unsigned, int> ctx_create{library, "cuCtxCreate_v2"};
  Function<Handle> ctx_destroy{library, "cuCtxDestroy_v2"};
  Function<Handle*, unsigned> stream_create{library, "cuStreamCreate"};
  Function<Handle> stream_destroy{library, "cuStreamDestroy_v2"};
  Function<Handle, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  Function<Handle, Handle*> end_capture{library, "cuStreamEndCapture"};
  Function<Handle*, Handle, unsigned long long> graph_instantiate{library, "cuGraphInstantiateWithFlags"};
  Function<Handle, Handle> graph_launch{library, "cuGraphLaunch"};
  Function<Handle> graph_destroy{library, "cuGraphDestroy"};
  Function<Handle> graph_exec_destroy{library, "cuGraphExecDestroy"};
};

inline const TestDriver& test_driver() {
  static const TestDriver api;
  return api;
}

/// Memory on the GPU that holds NaN, and starts at an odd address.
class Workspace {
 public:
  explicit Workspace(size_t bytes)
      : memory_(cuda::empty(DType::I8, {static_cast<int64_t>(bytes) + 1}, kGpu)) {
    cuda::fill_bytes(memory_, 0xff);
  }

  std::span<std::byte> span() const {
    return {static_cast<std::byte*>(memory_.data()) + 1, static_cast<size_t>(memory_.size() - 1)};
  }

 private:
  Tensor memory_;
};

/// A stream of the GPU's current context, which never waits for the default stream.
class Stream {
 public:
  Stream() { test_driver().stream_create(&handle_, kNonBlocking); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { test_driver().stream_destroy.unchecked(handle_); }  // NOLINT(bugprone-exception-escape)

  cuda::Handle handle() const { return handle_; }

 private:
  static constexpr unsigned kNonBlocking = 1;

  cuda::ContextScope context_{kGpu};
  cuda::Handle handle_ = nullptr;
};

/// What `queue` puts on a stream. The capture is of the strict kind, which a plain allocation or a wait
/// spoils.
class Graph {
 public:
  Graph(const Stream& stream, const std::function<void()>& queue) : stream_(stream.handle()) {
    constexpr int kGlobalMode = 0;
    cuda::Handle graph = nullptr;
    test_driver().begin_capture(stream_, kGlobalMode);
    try {
      queue();
    } catch (...) {
      test_driver().end_capture.unchecked(stream_, &graph);
      throw;
    }
    test_driver().end_capture(stream_, &graph);
    test_driver().graph_instantiate(&executable_, graph, 0);
    test_driver().graph_destroy(graph);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { test_driver().graph_exec_destroy.unchecked(executable_); }  // NOLINT(bugprone-exception-escape)

  void replay() const { test_driver().graph_launch(executable_, stream_); }

 private:
  cuda::Handle stream_;
  cuda::Handle executable_ = nullptr;
};

/// Writes a row-major tensor of the host over one on the GPU.
inline void overwrite(const Tensor& on_device, const Tensor& values) {
  const cuda::ContextScope context(on_device.device());
  cuda::driver().memcpy_to_device(cuda::address_of(on_device.data()), values.data(),
                                  values.size() * size_of(values.dtype()), nullptr);
  cuda::synchronize(on_device.device());
}

}  // namespace attnc::testing
