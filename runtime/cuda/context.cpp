#include "attnc/runtime/cuda/context.h"

#include <array>
#include <atomic>

namespace attnc::cuda {
namespace {

Properties ask_properties(int ordinal) {
  Properties gpu{.device = Device::cuda(ordinal)};
  driver().device_get(&gpu.handle, ordinal);
  const auto ask = [&](DeviceAttribute attribute) {
    int value = 0;
    driver().device_get_attribute(&value, attribute, gpu.handle);
    return value;
  };
  std::array<char, 256> name{};
  driver().device_get_name(name.data(), name.size() - 1, gpu.handle);
  gpu.name = name.data();
  gpu.capability = 10 * ask(DeviceAttribute::CapabilityMajor) + ask(DeviceAttribute::CapabilityMinor);
  gpu.multiprocessors = ask(DeviceAttribute::Multiprocessors);
  gpu.shared_bytes = ask(DeviceAttribute::MostSharedBytes);
  gpu.l2_bytes = ask(DeviceAttribute::L2Bytes);
  gpu.has_memory_pools = ask(DeviceAttribute::HasMemoryPools) != 0;
  return gpu;
}

std::vector<Properties> list_gpus() {
  driver().init(0);
  int count = 0;
  driver().device_get_count(&count);
  if (count == 0) throw Error("the CUDA driver finds no GPU");
  std::vector<Properties> gpus(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) gpus[ordinal] = ask_properties(ordinal);
  return gpus;
}

const std::vector<Properties>& all_gpus() {
  static const auto* const gpus = new std::vector(list_gpus());  // Never destroyed: exit handlers may ask.
  return *gpus;
}

/// It is retained for good, since modules and tensors live in it. Threads that race both get the same one.
Handle primary_context(const Properties& gpu) {
  static auto* const retained = new std::vector<std::atomic<Handle>>(all_gpus().size());
  std::atomic<Handle>& slot = (*retained)[gpu.device.ordinal];
  Handle context = slot.load();
  if (context == nullptr) {
    driver().primary_ctx_retain(&context, gpu.handle);
    slot.store(context);
  }
  return context;
}

/// The calling thread's context, or null if it has none on this GPU.
Handle callers_context(const Properties& gpu) {
  Handle context = nullptr;
  driver().ctx_get_current(&context);
  if (context == nullptr) return nullptr;
  int handle = 0;
  driver().ctx_get_device(&handle);
  return handle == gpu.handle ? context : nullptr;
}

}  // namespace

int device_count() { return static_cast<int>(all_gpus().size()); }

const Properties& properties(Device device) {
  if (device.is_host()) refuse("this needs a GPU, but was given the host");
  if (device.ordinal >= device_count())
    refuse("there is no {}: the CUDA driver finds {}", to_string(device), device_count());
  return all_gpus()[device.ordinal];
}

ContextScope::ContextScope(Device device) {
  const Properties& gpu = properties(device);
  handle_ = callers_context(gpu);
  if (handle_ != nullptr) return;
  handle_ = primary_context(gpu);
  driver().ctx_push_current(handle_);
  is_pushed_ = true;
}

ContextScope::~ContextScope() {  // NOLINT(bugprone-exception-escape): a driver that can push can pop
  if (is_pushed_) driver().ctx_pop_current.unchecked(&handle_);
}

uint64_t ContextScope::id() const {
  unsigned long long id = 0;
  driver().ctx_get_id(handle_, &id);
  return id;
}

void synchronize(Device device, Handle stream) {
  const ContextScope context(device);
  driver().stream_synchronize(stream);
}

}  // namespace attnc::cuda
