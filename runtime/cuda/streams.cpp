#include "attnc/runtime/cuda/streams.h"

#include <algorithm>
#include <memory>

#include "attnc/runtime/cuda/context.h"

namespace attnc::cuda {
namespace {

/// The default stream goes by both 0 and 1.
bool is_same_stream(void* a, void* b) {
  return std::max<Address>(address_of(a), 1) == std::max<Address>(address_of(b), 1);
}

/// Holds a tensor until all the work on its GPU is done.
struct HeldUntilIdle {
  Tensor tensor;

  ~HeldUntilIdle() {
    try {
      const ContextScope context(tensor.device());
      driver().ctx_synchronize();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a context that is broken runs nothing more
    }
  }
};

}  // namespace

void order_streams(Device device, void* earlier, void* later) {
  constexpr unsigned kWithoutTiming = 2;
  if (is_same_stream(earlier, later)) return;
  const ContextScope context(device);
  Handle event = nullptr;
  driver().event_create(&event, kWithoutTiming);
  const std::shared_ptr<void> owner(event, [](Handle done) { driver().event_destroy.unchecked(done); });
  driver().event_record(event, earlier);
  driver().stream_wait_event(later, event, 0);
}

bool is_capturing(Device device, void* stream) {
  const ContextScope context(device);
  int status = 0;
  driver().stream_is_capturing(stream, &status);
  return status != 0;
}

Tensor hand_over(const Tensor& tensor, void* writer, void* reader) {
  if (is_same_stream(writer, reader)) return tensor;
  order_streams(tensor.device(), writer, reader);
  const std::shared_ptr<HeldUntilIdle> owner(new HeldUntilIdle{tensor});
  return {tensor.dtype(), tensor.shape(), tensor.data(), tensor.strides(), owner, tensor.device()};
}

}  // namespace attnc::cuda
