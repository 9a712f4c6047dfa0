#include <cstring>
#include <fstream>

#include "driver/state.h"
#include "machine/fault.h"

namespace gpusim {
namespace {

void check_limits(const Entry& entry, const Launch& launch) {
  const Kernel& kernel = *entry.kernel;
  const auto check = [&](const std::string& what, uint64_t value, uint64_t least, uint64_t most) {
    if (value >= least && value <= most) return;
    refuse(InvalidValue, "cannot launch " + kernel.name + ": " + what + " is " + std::to_string(value) +
                             ", outside " + std::to_string(least) + " to " + std::to_string(most));
  };
  for (int axis = 0; axis < 3; ++axis) {
    check(std::string("the grid's size in ") + "xyz"[axis], launch.grid[axis], 1, kMaxGrid[axis]);
    check(std::string("the block's size in ") + "xyz"[axis], launch.block[axis], 1, kMaxBlock[axis]);
  }
  check("the number of threads", volume(launch.block), kernel.min_threads, kernel.max_threads);
  check("the dynamic shared memory", launch.dynamic_shared_bytes, 0, entry.max_dynamic_shared_bytes);
  check("the size of the parameters", kernel.parameter_bytes, 0, 32764);
}

/// Only programmatic stream serialisation is modelled: it lets launches overlap, and they need not.
void check_attributes(const LaunchConfig& config, const Model& model) {
  constexpr int kProgrammaticStreamSerialization = 6;
  for (unsigned i = 0; i < config.attribute_count; ++i) {
    const int id = config.attributes[i].id;
    if (id == kProgrammaticStreamSerialization && model.capability >= 90) continue;
    refuse(NotSupported,
           "launch attribute " + std::to_string(id) + " is not modelled on " + std::string(model.name));
  }
}

/// Good enough to rank schedules the same way on every run, and for nothing else.
double rough_milliseconds(const Launch& launch, const std::vector<Counts>& counts) {
  Counts total;
  for (const Counts& each : counts) total += each;
  const double cycles = total.instructions + 7 * total.mma + total.bank_conflicts +
                        2 * (total.sectors_read + total.sectors_written);
  return 0.002 + 1e-6 * cycles / std::min<uint64_t>(volume(launch.grid), kMultiprocessors);
}

void publish(const Driver& d, const std::string& json) {
  if (d.observer) d.observer(json.c_str());
  if (d.counters_path.empty()) return;
  std::ofstream file(d.counters_path, std::ios::app);
  if (!(file << json + '\n' << std::flush))
    refuse(InvalidValue, "cannot write counters to " + d.counters_path);
}

/// As on a GPU, a launch that faults succeeds, and the calls after it fail.
void run(Driver& d, const Launch& launch) {
  Context& context = d.current();
  try {
    const std::vector<Counts> counts = execute(launch, d.memory);
    d.device(launch.device).milliseconds += rough_milliseconds(launch, counts);
    if (d.observer || !d.counters_path.empty()) publish(d, report(launch, counts));
  } catch (const Fault& fault) {
    std::fprintf(stderr, "gpusim: %s\n", fault.what());
    context.fault = std::array{IllegalAddress, MisalignedAddress, LaunchFailed}[fault.kind];
  }
}

}  // namespace

void gpusim_observe_launches(void (*observer)(const char* json, void* user), void* user) {
  const std::lock_guard lock(driver().mutex);
  driver().observer = nullptr;
  if (observer) driver().observer = [=](const char* json) { observer(json, user); };
}

Result cuLaunchKernelEx(const LaunchConfig* config, Entry* entry, void** parameters, void** extra) {
  return serve([&](Driver& d) {
    const std::shared_ptr<const Kernel> kernel = d.own(d.entries, entry).kernel;
    if (extra) refuse(NotSupported, "a launch's extra options are not modelled");
    if (!parameters && !kernel->parameters.empty()) refuse(InvalidValue);
    Launch launch{kernel, entry->context->device, std::to_array(config->grid), std::to_array(config->block),
                  config->shared_bytes};
    check_limits(*entry, launch);
    check_attributes(*config, d.device(launch.device).model);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(&launch.resident_blocks, entry, volume(launch.block),
                                                launch.dynamic_shared_bytes);
    launch.resident_blocks = kMultiprocessors * std::max(launch.resident_blocks, 1);
    launch.seed = number_in_environment("GPUSIM_SEED", 0);
    launch.parameters.resize(kernel->parameter_bytes);
    for (size_t i = 0; i < kernel->parameters.size(); ++i) {
      std::memcpy(&launch.parameters[kernel->parameters[i].offset], parameters[i],
                  kernel->parameters[i].bytes);
    }
    d.enqueue(config->stream, [&d, launch] { run(d, launch); });
  });
}

Result cuLaunchKernel(Entry* entry, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                      unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream* stream,
                      void** parameters, void** extra) {
  const LaunchConfig config{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream};
  return cuLaunchKernelEx(&config, entry, parameters, extra);
}

}  // namespace gpusim
