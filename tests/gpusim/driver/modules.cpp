#include <algorithm>
#include <cstring>
#include <utility>

#include "driver/state.h"

namespace gpusim {
namespace {

void check_target(const std::string& target, const Model& model) {
  const int capability = target.starts_with("sm_") ? std::strtol(target.c_str() + 3, nullptr, 10) : 0;
  if (target.ends_with('a') ? capability != model.capability : capability > model.capability) {
    refuse(InvalidPtx, "code for " + target + " does not run on " + std::string(model.name));
  }
}

Pointer define(Driver& d, const Variable& variable) {
  const size_t size = variable.type.bytes();
  const std::vector<uint64_t>& elements = variable.initial_elements;
  const uint64_t bytes = std::max(variable.bytes, size * elements.size());
  const GlobalMemory::Allocation& allocation = d.memory.allocate(bytes, d.current().device, &d.current());
  for (size_t i = 0; i < elements.size(); ++i)
    std::memcpy(allocation.data.get() + i * size, &elements[i], size);
  std::memset(allocation.written.get(), 1, bytes);
  return allocation.address;
}

Module load(Driver& d, const Source& source) {
  Module module{&d.current()};
  check_target(source.target, d.device(module.context->device).model);
  std::map<std::string, uint64_t> globals;
  for (const Variable& variable : source.variables) {
    if (variable.space != Space::Global || variable.is_extern) continue;
    module.variables.push_back(globals[variable.name] = define(d, variable));
  }
  for (const Function& function : source.functions) {
    if (!function.is_entry) continue;
    const auto kernel = std::make_shared<const Kernel>(link(source, function, globals));
    const int spare = kDefaultSharedBytes - static_cast<int>(kernel->static_shared_bytes);
    if (spare < 0) refuse(InvalidPtx, kernel->name + " has more than 48 KiB of static shared memory");
    module.entries.push_back(d.entries.add({module.context, kernel, spare}));
  }
  return module;
}

[[noreturn]] void refuse_attribute(int attribute) {
  refuse(NotSupported, "function attribute " + std::to_string(attribute) + " is not modelled");
}

}  // namespace

Result cuModuleLoadData(Module** module, const void* image) {
  return serve([&](Driver& d) {
    d.current();
    const std::string_view text = static_cast<const char*>(image);
    if (text.starts_with("\177ELF") || text.starts_with("\x50\xed\x55\xba")) refuse(NoBinaryForGpu);
    try {
      *module = d.modules.add(load(d, parse(text)));
    } catch (const PtxError& error) {
      refuse(InvalidPtx, error.what());
    }
  });
}

Result cuModuleUnload(Module* module) {
  return serve([&](Driver& d) {
    for (const Entry* entry : d.own(d.modules, module).entries) d.entries.remove(entry);
    for (const Pointer variable : module->variables) d.memory.release(variable);
    d.modules.remove(module);
  });
}

Result cuModuleGetFunction(Entry** entry, Module* module, const char* name) {
  return serve([&](Driver& d) {
    const std::vector<Entry*>& entries = d.own(d.modules, module).entries;
    const auto found = std::ranges::find_if(entries, [&](const Entry* e) { return e->kernel->name == name; });
    if (found == entries.end()) refuse(NotFound);
    *entry = *found;
  });
}

Result cuFuncSetAttribute(Entry* entry, FunctionAttribute attribute, int value) {
  return serve([&](Driver& d) {
    const int64_t fixed = d.own(d.entries, entry).kernel->static_shared_bytes;
    if (attribute == Carveout) return;
    if (attribute != MaxDynamicSharedBytes) refuse_attribute(attribute);
    const int limit = d.device(entry->context->device).model.shared_bytes_per_block;
    if (value < 0 || fixed + value > limit) {
      refuse(InvalidValue, entry->kernel->name + " asks for " + std::to_string(fixed + value) +
                               " bytes of shared memory, but a block has at most " + std::to_string(limit));
    }
    entry->max_dynamic_shared_bytes = value;
  });
}

Result cuFuncGetAttribute(int* value, FunctionAttribute attribute, Entry* entry) {
  return serve([&](Driver& d) {
    const Kernel& kernel = *d.own(d.entries, entry).kernel;
    switch (attribute) {
      case MaxThreads: *value = kernel.max_threads; break;
      case StaticSharedBytes: *value = kernel.static_shared_bytes; break;
      case LocalBytes: *value = kernel.local_bytes; break;
      case MaxDynamicSharedBytes: *value = entry->max_dynamic_shared_bytes; break;
      default: refuse_attribute(attribute);
    }
  });
}

/// PTX does not say how many registers a kernel takes, so they set no limit.
Result cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Entry* entry, int threads,
                                                   size_t shared_bytes) {
  return serve([&](Driver& d) {
    const Kernel& kernel = *d.own(d.entries, entry).kernel;
    if (threads <= 0) refuse(InvalidValue);
    const Model& model = d.device(entry->context->device).model;
    const int reserved = model.shared_bytes_per_multiprocessor - model.shared_bytes_per_block;
    const uint64_t each = std::max<uint64_t>(kernel.static_shared_bytes + shared_bytes + reserved, 1);
    const bool fits =
        threads <= kernel.max_threads && std::cmp_less_equal(shared_bytes, entry->max_dynamic_shared_bytes);
    const int by_threads = model.threads_per_multiprocessor / kLanes / ((threads - 1) / kLanes + 1);
    const int by_memory = model.shared_bytes_per_multiprocessor / each;
    *blocks = fits ? std::min({model.blocks_per_multiprocessor, by_threads, by_memory}) : 0;
  });
}

}  // namespace gpusim
