#include "attnc/runtime/cuda/memory.h"

#include <optional>

#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/cuda/context.h"

// The driver's addresses are integers.
// NOLINTBEGIN(performance-no-int-to-ptr)
namespace attnc::cuda {
namespace {

/// Frees memory in the context that allocated it, from any thread. If that fails, the context has been
/// destroyed or is broken, and its memory goes with it.
struct Release {
  Handle context;
  /// The stream whose work may still be using it.
  std::optional<Handle> stream;
  bool is_pooled;

  void operator()(void* memory) const {
    const Driver& api = driver();
    if (api.ctx_push_current.unchecked(context) != 0) return;
    if (stream && !is_pooled) api.stream_synchronize.unchecked(*stream);
    is_pooled ? api.mem_free_async.unchecked(address_of(memory), *stream)
              : api.mem_free.unchecked(address_of(memory));
    Handle popped = nullptr;
    api.ctx_pop_current.unchecked(&popped);
  }
};

Tensor allocate(DType dtype, Shape shape, Device device, std::optional<Handle> stream) {
  const ContextScope context(device);
  const size_t bytes = Tensor(dtype, shape, nullptr).size() * size_of(dtype);
  if (bytes == 0) return {dtype, std::move(shape), nullptr, {}, {}, device};
  const bool is_pooled = stream && properties(device).has_memory_pools;
  Address address = 0;
  try {
    is_pooled ? driver().mem_alloc_async(&address, bytes, *stream) : driver().mem_alloc(&address, bytes);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot allocate {} bytes on {}: {}", bytes, to_string(device), error.what()));
  }
  void* const memory = reinterpret_cast<void*>(address);
  return {dtype, std::move(shape), memory, {}, {memory, Release{context.handle(), stream, is_pooled}},
          device};
}

void require_address(const Tensor& tensor) {
  if (tensor.size() > 0 && tensor.data() == nullptr) refuse("{} has a null address", describe(tensor));
}

}  // namespace

Tensor empty(DType dtype, Shape shape, Device device) {
  return allocate(dtype, std::move(shape), device, std::nullopt);
}

Tensor empty_in_stream(DType dtype, Shape shape, Device device, void* stream) {
  return allocate(dtype, std::move(shape), device, stream);
}

Tensor empty_like(const Tensor& tensor, Device device) {
  require_address(tensor);
  return attnc::empty_like(tensor, [&](int64_t bytes) { return empty(DType::I8, {bytes}, device); });
}

Tensor upload(const Tensor& tensor, Device device) {
  if (!tensor.device().is_host())
    refuse("cannot upload {}, which is on {} already", describe(tensor), to_string(tensor.device()));
  Tensor copy = empty_like(tensor, device);
  if (tensor.size() == 0) return copy;
  // The gaps of a view are not the caller's to give.
  const Tensor source = Footprint::of(tensor).is_dense ? tensor : scratch_copy(tensor);
  const Footprint from = Footprint::of(source);
  const ContextScope context(device);
  driver().memcpy_to_device(Footprint::of(copy).begin, reinterpret_cast<void*>(from.begin), from.bytes(),
                            nullptr);
  driver().stream_synchronize(nullptr);
  return copy;
}

Tensors upload(const Tensors& tensors, Device device) {
  Tensors copies;
  for (const auto& [name, tensor] : tensors) copies.emplace(name, upload(tensor, device));
  return copies;
}

Tensor download(const Tensor& tensor, void* stream) {
  if (tensor.device().is_host()) refuse("cannot download {}, which is on the host already", describe(tensor));
  require_address(tensor);
  Tensor copy = attnc::empty_like(tensor);
  const Footprint to = Footprint::of(copy);
  const ContextScope context(tensor.device());
  if (to.bytes() > 0)
    driver().memcpy_to_host(reinterpret_cast<void*>(to.begin), Footprint::of(tensor).begin, to.bytes(),
                            stream);
  driver().stream_synchronize(stream);
  return copy;
}

Tensors download(const Tensors& tensors, void* stream) {
  Tensors copies;
  for (const auto& [name, tensor] : tensors) copies.emplace(name, download(tensor, stream));
  return copies;
}

void fill_bytes(const Tensor& tensor, uint8_t byte, void* stream) {
  const Footprint footprint = Footprint::of(tensor);
  if (!footprint.is_dense) refuse("cannot fill {}, whose elements have gaps between them", describe(tensor));
  const ContextScope context(tensor.device());
  if (footprint.bytes() > 0) driver().memset(footprint.begin, byte, footprint.bytes(), stream);
  driver().stream_synchronize(stream);
}

StatusWord::StatusWord(Device device) : word_(empty(DType::I32, {}, device)) { fill_bytes(word_, 0); }

int32_t StatusWord::take(void* stream) const {
  const auto status = static_cast<int32_t>(download(word_, stream).get({}));
  if (status != 0) fill_bytes(word_, 0, stream);
  return status;
}

}  // namespace attnc::cuda
// NOLINTEND(performance-no-int-to-ptr)
