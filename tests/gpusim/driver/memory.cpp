#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "driver/state.h"

namespace gpusim {
namespace {

struct Range {
  uint8_t* data;
  uint8_t* written;
};

/// Refuses bytes that are not all in one allocation on the current device.
Range find_range(Driver& d, Pointer pointer, size_t bytes) {
  const GlobalMemory::Allocation* allocation = d.memory.nearest(pointer);
  if (!allocation || !allocation->holds(pointer, bytes))
    refuse(InvalidValue, "these bytes are in no allocation");
  if (allocation->device != d.current().device) refuse(InvalidValue, "this memory belongs to another device");
  const uint64_t offset = pointer - allocation->address;
  return {allocation->data.get() + offset, allocation->written.get() + offset};
}

/// Checks the range now, and again whenever a graph replays the work.
Result enqueue_on_range(Pointer pointer, size_t bytes, Stream* stream,
                        const std::function<void(Range)>& work) {
  return serve([&](Driver& d) {
    if (bytes == 0) return;
    find_range(d, pointer, bytes);
    d.enqueue(stream, [=, &d] { work(find_range(d, pointer, bytes)); });
  });
}

template <class T>
Result fill(Pointer to, T value, size_t count, Stream* stream) {
  if (to % sizeof(T) != 0) return InvalidValue;
  return enqueue_on_range(to, count * sizeof(T), stream, [=](Range range) {
    std::fill_n(reinterpret_cast<T*>(range.data), count, value);
    std::memset(range.written, 1, count * sizeof(T));
  });
}

Pointer allocate(Driver& d, size_t bytes) {
  const Context& context = d.current();
  return d.memory.allocate(bytes, context.device, &context).address;
}

void release(Driver& d, Pointer pointer) {
  d.current();
  if (pointer == 0) return;
  const GlobalMemory::Allocation* allocation = d.memory.nearest(pointer);
  if (!allocation || allocation->address != pointer) refuse(InvalidValue, "freeing what is not allocated");
  d.memory.release(pointer);
}

/// A graph's memory keeps one address, at which each launch gets it anew, unwritten.
Pointer capture_allocation(Driver& d, size_t bytes, Stream* stream) {
  const Pointer pointer = allocate(d, bytes);
  d.capture_on(stream)->allocations.insert(pointer);
  d.enqueue(stream, [=, &d] { d.memory.allocate_at(pointer, bytes, d.current().device, &d.current()); });
  return pointer;
}

}  // namespace

Result cuMemAlloc_v2(Pointer* pointer, size_t bytes) {
  return serve([&](Driver& d) {
    d.forbid_any_capture();
    if (bytes == 0) refuse(InvalidValue);
    *pointer = allocate(d, bytes);
  });
}

Result cuMemFree_v2(Pointer pointer) {
  return serve([&](Driver& d) {
    d.forbid_any_capture();
    release(d, pointer);
  });
}

Result cuMemAllocAsync(Pointer* pointer, size_t bytes, Stream* stream) {
  if (const char* pools = std::getenv("GPUSIM_POOLS"); pools && *pools == '0') return NotSupported;
  return serve([&](Driver& d) {
    *pointer = bytes == 0             ? 0
               : d.capture_on(stream) ? capture_allocation(d, bytes, stream)
                                      : allocate(d, bytes);
  });
}

Result cuMemFreeAsync(Pointer pointer, Stream* stream) {
  return serve([&](Driver& d) {
    if (Capture* capture = d.capture_on(stream); capture && pointer != 0) {
      if (capture->allocations.erase(pointer) == 0)
        refuse(InvalidValue, "this capture did not allocate that");
      release(d, pointer);
    }
    d.enqueue(stream, [=, &d] { release(d, pointer); });
  });
}

Result cuMemcpyHtoDAsync_v2(Pointer to, const void* from, size_t bytes, Stream* stream) {
  return enqueue_on_range(to, bytes, stream, [=](Range range) {
    std::memcpy(range.data, from, bytes);
    std::memset(range.written, 1, bytes);
  });
}

Result cuMemcpyDtoHAsync_v2(void* to, Pointer from, size_t bytes, Stream* stream) {
  // Gaps may be copied along with a tensor. They arrive as NaNs, as does an output that a kernel has missed.
  return enqueue_on_range(from, bytes, stream, [=](Range range) {
    std::transform(range.data, range.data + bytes, range.written, static_cast<uint8_t*>(to),
                   [](uint8_t value, uint8_t is_written) { return is_written ? value : 0xff; });
  });
}

Result cuMemcpyDtoDAsync_v2(Pointer to, Pointer from, size_t bytes, Stream* stream) {
  return enqueue_on_range(to, bytes, stream, [=](Range range) {
    const Range source = find_range(driver(), from, bytes);
    std::memmove(range.data, source.data, bytes);
    std::memmove(range.written, source.written, bytes);
  });
}

Result cuMemsetD8Async(Pointer to, unsigned char value, size_t count, Stream* stream) {
  return fill(to, value, count, stream);
}

Result cuMemsetD32Async(Pointer to, unsigned value, size_t count, Stream* stream) {
  return fill(to, value, count, stream);
}

Result cuMemcpyHtoD_v2(Pointer to, const void* from, size_t bytes) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, nullptr);
}
Result cuMemcpyDtoH_v2(void* to, Pointer from, size_t bytes) {
  return cuMemcpyDtoHAsync_v2(to, from, bytes, nullptr);
}
Result cuMemcpyDtoD_v2(Pointer to, Pointer from, size_t bytes) {
  return cuMemcpyDtoDAsync_v2(to, from, bytes, nullptr);
}
Result cuMemsetD8_v2(Pointer to, unsigned char value, size_t count) {
  return fill(to, value, count, nullptr);
}
Result cuMemsetD32_v2(Pointer to, unsigned value, size_t count) { return fill(to, value, count, nullptr); }

Result cuPointerGetAttribute(void* value, int attribute, Pointer pointer) {
  return serve([&](Driver& d) {
    const GlobalMemory::Allocation* allocation = d.memory.nearest(pointer);
    if (!allocation || !allocation->holds(pointer, 1)) refuse(InvalidValue);
    const auto answer = [&]<class T>(T result) { *static_cast<T*>(value) = result; };
    switch (attribute) {
      case 1: return answer(allocation->owner);
      case 2: return answer(2U);  // the kind of memory: a device's
      case 3: return answer(pointer);
      case 9: return answer(allocation->device);
      case 11: return answer(allocation->address);
      case 12: return answer(allocation->size);
      default: refuse(NotSupported, "pointer attribute " + std::to_string(attribute) + " is not modelled");
    }
  });
}

}  // namespace gpusim
