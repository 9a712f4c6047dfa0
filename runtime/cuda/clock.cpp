#include "attnc/runtime/cuda/clock.h"

#include <array>

#include "attnc/runtime/cuda/memory.h"
#include "attnc/runtime/cuda/module.h"

namespace attnc::cuda {
namespace {

/// The cache is emptied by reading. Writing would leave it full of dirty lines, whose write-back would be
/// charged to the kernel that is timed. The store never happens, but it keeps the loads.
constexpr std::string_view kReader = R"(
extern "C" __global__ void read_all(uint4* data) {
  uint4* const own = data + (unsigned long long)blockIdx.x * 4 * blockDim.x + threadIdx.x;
  unsigned bits = 0;
  for (int n = 0; n < 4; ++n) {
    const uint4 chunk = own[n * blockDim.x];
    bits |= chunk.x | chunk.y | chunk.z | chunk.w;
  }
  if (bits != 0) own->x = bits;
}
)";
constexpr unsigned kThreads = 256;
constexpr int64_t kBytesPerBlock = int64_t{kThreads} * 4 * 16;
/// A cache does not always drop its oldest line, so its own size would not be enough.
constexpr int64_t kCacheSizes = 4;

class Event {
 public:
  Event() { driver().event_create(&handle_, 0); }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() { driver().event_destroy.unchecked(handle_); }  // NOLINT(bugprone-exception-escape)

  void record() const { driver().event_record(handle_, nullptr); }
  double seconds_since(const Event& start) const {
    float milliseconds = 0;
    driver().event_elapsed_time(&milliseconds, start.handle_, handle_);
    return milliseconds / 1e3;
  }

 private:
  Handle handle_ = nullptr;
};

Handle load_reader(Device device) {
  const Properties& gpu = properties(device);
  const Arch arch = arch_of_device(gpu.capability, gpu.shared_bytes, gpu.multiprocessors);
  return load_source(std::string(kReader), arch)->function(ContextScope(device), "read_all", 0);
}

}  // namespace

ColdClock::ColdClock(Device device)
    : ballast_(empty(DType::I8,
                     {kCacheSizes * properties(device).l2_bytes / kBytesPerBlock + 1, kBytesPerBlock},
                     device)),
      reader_(load_reader(device)) {
  fill_bytes(ballast_, 0);
}

void ColdClock::evict() const {
  void* data = ballast_.data();
  std::array<void*, 1> parameters = {static_cast<void*>(&data)};
  driver().launch_kernel(reader_, ballast_.shape()[0], 1, 1, kThreads, 1, 1, 0, nullptr, parameters.data(),
                         nullptr);
}

std::vector<double> ColdClock::time(const std::function<void()>& run, int64_t count) const {
  const ContextScope context(ballast_.device());
  const std::vector<Event> starts(count);
  const std::vector<Event> ends(count);
  // Nothing waits until the end, and an eviction takes the GPU longer than a call takes the host. With this
  // head start, the GPU never stands idle between two events.
  evict();
  for (int64_t n = 0; n < count; ++n) {
    evict();
    starts[n].record();
    run();
    ends[n].record();
  }
  driver().stream_synchronize(nullptr);
  std::vector<double> seconds(count);
  for (int64_t n = 0; n < count; ++n) seconds[n] = ends[n].seconds_since(starts[n]);
  return seconds;
}

}  // namespace attnc::cuda
