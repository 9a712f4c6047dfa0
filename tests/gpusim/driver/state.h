#pragma once

#include <mutex>
#include <set>
#include <thread>

#include "driver/api.h"
#include "machine/launch.h"

namespace gpusim {

/// Ends a driver call with an error. An explanation goes to stderr, since a Result has no room for one.
[[noreturn]] void refuse(Result result, const std::string& explanation = "");

uint64_t number_in_environment(const char* name, uint64_t fallback);

/// The limits of a generation of GPUs.
struct Model {
  std::string_view name;
  int capability;
  int shared_bytes_per_block;
  int shared_bytes_per_multiprocessor;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
};

constexpr int kMultiprocessors = 4;
constexpr int kMaxThreads = 1024;
constexpr Dim3 kMaxBlock = {1024, 1024, 64};
constexpr Dim3 kMaxGrid = {0x7fffffff, 65535, 65535};
/// More than this needs cuFuncSetAttribute.
constexpr int kDefaultSharedBytes = 48 << 10;

struct Device {
  Model model;
  Context* primary = nullptr;
  int primary_users = 0;
  /// Advances by a rough cost for each launch, so that events give repeatable times.
  double milliseconds = 0;
};

struct Context {
  int device;
  uint64_t id;
  /// After a fault, every call in the context fails with this.
  Result fault = Success;
};

struct Entry {
  Context* context;
  std::shared_ptr<const Kernel> kernel;
  int max_dynamic_shared_bytes;
};

struct Module {
  Context* context;
  std::vector<Entry*> entries;
  std::vector<Pointer> variables;
};

using Work = std::function<void()>;

struct Graph {
  Context* context;
  std::vector<Work> nodes;
};

struct Capture {
  CaptureMode mode;
  std::thread::id thread;
  std::vector<Work> nodes;
  /// Those that it has made and not yet freed.
  std::set<Pointer> allocations;
  bool is_spoiled = false;
};

struct Stream {
  Context* context;
  /// Whether it synchronises with the default stream.
  bool is_blocking;
  std::optional<Capture> capture;
};

struct Event {
  Context* context;
  std::optional<double> milliseconds;
};

/// Owns the objects behind one kind of handle.
template <class T>
struct Handles {
  std::map<const T*, std::unique_ptr<T>> objects;

  T* add(T value) {
    auto object = std::make_unique<T>(std::move(value));
    const T* handle = object.get();
    return (objects[handle] = std::move(object)).get();
  }

  T& at(const T* handle) {
    const auto found = objects.find(handle);
    if (found == objects.end()) refuse(std::is_same_v<T, Context> ? InvalidContext : InvalidHandle);
    return *found->second;
  }

  void remove(const T* handle) { objects.erase(&at(handle)); }

  void remove_all(const Context* context) {
    std::erase_if(objects, [&](const auto& entry) { return entry.second->context == context; });
  }
};

/// Everything that the driver knows. Work runs as soon as it is enqueued, unless a graph captures it.
struct Driver {
  std::recursive_mutex mutex;
  /// Empty until cuInit.
  std::vector<Device> devices;
  GlobalMemory memory;
  uint64_t contexts_made = 0;
  Handles<Context> contexts;
  Handles<Module> modules;
  Handles<Entry> entries;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs;
  std::string counters_path;
  std::function<void(const char*)> observer;

  Device& device(int ordinal);
  /// Refuses a context that is missing, or has had a fault.
  Context& current();

  /// Refuses an object that belongs to another context than the current one.
  template <class T>
  T& own(Handles<T>& handles, const T* handle) {
    T& object = handles.at(handle);
    if (object.context != &current()) refuse(InvalidHandle, "this handle belongs to another context");
    return object;
  }

  /// The capture that work on a stream would join, or null.
  Capture* capture_on(Stream* stream);
  void enqueue(Stream* stream, Work work);
  /// For calls that cannot be captured. Each refusal spoils the capture.
  void forbid_capture_on(Stream* stream);
  void forbid_any_capture();
};

Driver& driver();

/// Runs the body of a driver function under the lock, and turns a refusal into its result.
Result serve(const std::function<void(Driver&)>& body, bool needs_init = true);

}  // namespace gpusim
