#include "driver/state.h"

namespace gpusim {
namespace {

/// A thread's contexts, the current one last. It has no destructor, so it outlives those of static objects.
struct ContextStack {
  std::array<Context*, 64> items;
  size_t size;

  Context* top() const { return size == 0 ? nullptr : items[size - 1]; }

  void push(Context* context) {
    if (size == items.size()) refuse(NotSupported, "too many contexts have been pushed and not popped");
    items[size++] = context;
  }
};

thread_local ContextStack stack;

Context* create(Driver& d, int device) {
  d.device(device);
  return d.contexts.add({device, ++d.contexts_made});
}

/// Frees all that a context owns. Its handle stays good, under a new id.
void reset(Driver& d, Context& context) {
  d.memory.release_all(&context);
  d.modules.remove_all(&context);
  d.entries.remove_all(&context);
  d.streams.remove_all(&context);
  d.events.remove_all(&context);
  d.graphs.remove_all(&context);
  context = {context.device, ++d.contexts_made};
}

}  // namespace

Context& Driver::current() {
  Context& context = contexts.at(stack.top());
  if (context.fault != Success) refuse(context.fault);
  return context;
}

Result cuDevicePrimaryCtxRetain(Context** context, int device) {
  return serve([&](Driver& d) {
    Device& owner = d.device(device);
    if (!owner.primary) owner.primary = create(d, device);
    ++owner.primary_users;
    *context = owner.primary;
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return serve([&](Driver& d) {
    Device& owner = d.device(device);
    if (owner.primary_users == 0) refuse(InvalidContext);
    if (--owner.primary_users == 0) reset(d, *owner.primary);
  });
}

Result cuCtxCreate_v2(Context** context, unsigned, int device) {
  return serve([&](Driver& d) { stack.push(*context = create(d, device)); });
}

Result cuCtxDestroy_v2(Context* context) {
  return serve([&](Driver& d) {
    if (d.device(d.contexts.at(context).device).primary == context) refuse(InvalidContext);
    reset(d, *context);
    if (stack.top() == context) --stack.size;
    d.contexts.remove(context);
  });
}

Result cuCtxGetCurrent(Context** context) {
  return serve([&](Driver&) { *context = stack.top(); });
}

Result cuCtxSetCurrent(Context* context) {
  return serve([&](Driver& d) {
    if (context) d.contexts.at(context);
    if (stack.size > 0) --stack.size;
    if (context) stack.push(context);
  });
}

Result cuCtxPushCurrent_v2(Context* context) {
  return serve([&](Driver& d) { stack.push(&d.contexts.at(context)); });
}

Result cuCtxPopCurrent_v2(Context** context) {
  return serve([&](Driver&) {
    if (stack.size == 0) refuse(InvalidContext);
    if (context) *context = stack.top();
    --stack.size;
  });
}

Result cuCtxGetDevice(int* device) {
  return serve([&](Driver& d) { *device = d.contexts.at(stack.top()).device; });
}

Result cuCtxGetId(Context* context, unsigned long long* id) {
  return serve([&](Driver& d) { *id = d.contexts.at(context ? context : stack.top()).id; });
}

Result cuCtxSynchronize() {
  return serve([&](Driver& d) {
    const Context* context = &d.current();
    for (const auto& [handle, stream] : d.streams.objects) {
      if (stream->context == context) d.forbid_capture_on(stream.get());
    }
  });
}

}  // namespace gpusim
