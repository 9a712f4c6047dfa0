#pragma once

#include "attnc/dsl/tensor.h"
#include "attnc/runtime/cuda/driver.h"

namespace attnc::cuda {

/// What the driver says of a GPU.
struct Properties {
  Device device;
  /// The driver's own number for it.
  int handle = 0;
  /// The model: "NVIDIA H100 80GB HBM3".
  std::string name;
  /// 10 * major + minor.
  int capability = 0;
  int multiprocessors = 0;
  /// The most that one block may have.
  int64_t shared_bytes = 0;
  int64_t l2_bytes = 0;
  /// Whether it can allocate in the order of a stream. Some virtual GPUs cannot.
  bool has_memory_pools = false;
};

// These throw an Error if there is no driver or no GPU.
int device_count();
/// Refuses a GPU that does not exist.
const Properties& properties(Device device);

/// Has a context current for as long as it lives, and then leaves the thread as it found it.
class ContextScope {
 public:
  /// Keeps the caller's context if that is on `device`, and otherwise takes the device's primary one.
  explicit ContextScope(Device device);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

  Handle handle() const { return handle_; }
  /// No other context ever has this number, though one may come to have the same handle.
  uint64_t id() const;

 private:
  Handle handle_ = nullptr;
  bool is_pushed_ = false;
};

/// Waits for all that is queued on a stream, and throws if any of it failed.
[[gnu::visibility("default")]] void synchronize(Device device, Handle stream = nullptr);

}  // namespace attnc::cuda
