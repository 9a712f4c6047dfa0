// Streams, with their events and graphs.

#include "driver/state.h"

namespace gpusim {
namespace {

/// 0 and 1 name the legacy stream, and 2 the thread's own.
bool is_default(const Stream* stream) { return reinterpret_cast<uintptr_t>(stream) <= 2; }

[[noreturn]] void spoil(Capture& capture, Result result) {
  capture.is_spoiled = true;
  refuse(result);
}

}  // namespace

Capture* Driver::capture_on(Stream* stream) {
  if (!is_default(stream)) return own(streams, stream).capture ? &*stream->capture : nullptr;
  const Context* context = &current();
  for (const auto& [handle, other] : streams.objects) {
    if (other->capture && other->is_blocking && other->context == context)
      spoil(*other->capture, CaptureImplicit);
  }
  return nullptr;
}

void Driver::enqueue(Stream* stream, Work work) {
  Capture* capture = capture_on(stream);
  if (!capture) return work();
  if (capture->is_spoiled) refuse(CaptureInvalidated);
  capture->nodes.push_back(std::move(work));
}

void Driver::forbid_capture_on(Stream* stream) {
  if (Capture* capture = capture_on(stream)) spoil(*capture, CaptureUnsupported);
}

void Driver::forbid_any_capture() {
  for (const auto& [handle, stream] : streams.objects) {
    std::optional<Capture>& capture = stream->capture;
    if (!capture || capture->mode == RelaxedCapture) continue;
    if (capture->mode == GlobalCapture || capture->thread == std::this_thread::get_id()) {
      spoil(*capture, CaptureUnsupported);
    }
  }
}

Result cuStreamCreate(Stream** stream, unsigned flags) {
  return serve([&](Driver& d) { *stream = d.streams.add({&d.current(), flags == 0}); });
}

Result cuStreamDestroy_v2(Stream* stream) {
  return serve([&](Driver& d) { d.streams.remove(stream); });
}

Result cuStreamSynchronize(Stream* stream) {
  return serve([&](Driver& d) { d.forbid_capture_on(stream); });
}

/// Work is done as soon as it is queued, so there is never anything to wait for.
Result cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  return serve([&](Driver& d) {
    d.events.at(event);
    d.capture_on(stream);
  });
}

Result cuStreamIsCapturing(Stream* stream, int* status) {
  return serve([&](Driver& d) {
    const Capture* capture = d.capture_on(stream);
    *status = !capture ? 0 : capture->is_spoiled ? 2 : 1;
  });
}

Result cuStreamBeginCapture_v2(Stream* stream, CaptureMode mode) {
  return serve([&](Driver& d) {
    if (is_default(stream)) refuse(CaptureUnsupported);
    if (d.capture_on(stream)) refuse(IllegalState);
    stream->capture = Capture{mode, std::this_thread::get_id()};
  });
}

Result cuStreamEndCapture(Stream* stream, Graph** graph) {
  return serve([&](Driver& d) {
    *graph = nullptr;
    if (!d.capture_on(stream)) refuse(IllegalState);
    Capture capture = std::move(*stream->capture);
    stream->capture.reset();
    if (capture.is_spoiled) refuse(CaptureInvalidated);
    *graph = d.graphs.add({stream->context, std::move(capture.nodes)});
  });
}

Result cuEventCreate(Event** event, unsigned) {
  return serve([&](Driver& d) { *event = d.events.add({&d.current()}); });
}

Result cuEventDestroy_v2(Event* event) {
  return serve([&](Driver& d) { d.events.remove(event); });
}

Result cuEventRecord(Event* event, Stream* stream) {
  return serve([&](Driver& d) {
    const int device = d.own(d.events, event).context->device;
    d.enqueue(stream, [=, &d] { d.events.at(event).milliseconds = d.device(device).milliseconds; });
  });
}

Result cuEventSynchronize(Event* event) {
  return serve([&](Driver& d) {
    if (const Result fault = d.events.at(event).context->fault) refuse(fault);
  });
}

Result cuEventElapsedTime(float* milliseconds, Event* start, Event* end) {
  return serve([&](Driver& d) {
    if (!d.own(d.events, start).milliseconds || !d.own(d.events, end).milliseconds) refuse(InvalidHandle);
    *milliseconds = *end->milliseconds - *start->milliseconds;
  });
}

Result cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) {
  return serve([&](Driver& d) { *executable = d.graphs.add(d.graphs.at(graph)); });
}

Result cuGraphLaunch(Graph* executable, Stream* stream) {
  return serve([&](Driver& d) {
    for (const Work& node : d.own(d.graphs, executable).nodes) d.enqueue(stream, node);
  });
}

Result cuGraphDestroy(Graph* graph) {
  return serve([&](Driver& d) { d.graphs.remove(graph); });
}

Result cuGraphExecDestroy(Graph* executable) { return cuGraphDestroy(executable); }

}  // namespace gpusim
