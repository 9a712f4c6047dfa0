#include <algorithm>
#include <charconv>
#include <cstdio>

#include "driver/state.h"

namespace gpusim {
namespace {

constexpr Model kModels[] = {{"sm_75", 75, 64 << 10, 64 << 10, 1024, 16},
                             {"sm_80", 80, 163 << 10, 164 << 10, 2048, 32},
                             {"sm_90", 90, 227 << 10, 228 << 10, 2048, 32},
                             {"sm_120", 120, 99 << 10, 100 << 10, 1536, 24}};

std::string setting(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value && *value ? value : fallback;
}

std::vector<Device> devices_from_environment() {
  const std::string names = setting("GPUSIM_ARCH", "sm_80");
  std::vector<Model> models;
  for (const std::string_view name : split(names, ',')) {
    const Model* model = std::ranges::find(kModels, name, &Model::name);
    if (model == std::end(kModels)) {
      refuse(InvalidValue, "GPUSIM_ARCH has '" + std::string(name) + "', not sm_75, sm_80, sm_90 or sm_120");
    }
    models.push_back(*model);
  }
  const uint64_t count = number_in_environment("GPUSIM_DEVICES", models.size());
  if (count > 255) refuse(InvalidValue, "GPUSIM_DEVICES is more than 255");
  std::vector<Device> devices;
  for (size_t i = 0; i < count; ++i) devices.push_back({models[i % models.size()]});
  return devices;
}

int attribute_of(const Model& model, int attribute) {
  switch (attribute) {
    case 1: return kMaxThreads;
    case 2:
    case 3:
    case 4: return kMaxBlock[attribute - 2];
    case 5:
    case 6:
    case 7: return kMaxGrid[attribute - 5];
    case 8: return kDefaultSharedBytes;
    case 10: return kLanes;
    case 16: return kMultiprocessors;
    case 38: return 64 << 10;  // the L2 cache, which is small so that flushing it is quick
    case 39: return model.threads_per_multiprocessor;
    case 75: return model.capability / 10;
    case 76: return model.capability % 10;
    case 81: return model.shared_bytes_per_multiprocessor;
    case 97: return model.shared_bytes_per_block;
    case 106: return model.blocks_per_multiprocessor;
    case 115: return setting("GPUSIM_POOLS", "1") != "0";
    default: refuse(NotSupported, "device attribute " + std::to_string(attribute) + " is not modelled");
  }
}

}  // namespace

uint64_t number_in_environment(const char* name, uint64_t fallback) {
  const std::string text = setting(name, std::to_string(fallback));
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0') refuse(InvalidValue, name + (" is '" + text + "', not a count"));
  return number;
}

Device& Driver::device(int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(devices)) refuse(InvalidDevice);
  return devices[ordinal];
}

Result cuInit(unsigned flags) {
  const auto start = [&](Driver& d) {
    if (flags != 0) refuse(InvalidValue);
    if (!d.devices.empty()) return;
    d.counters_path = setting("GPUSIM_COUNTERS", "");
    d.devices = devices_from_environment();
    if (d.devices.empty()) refuse(NoDevice);
  };
  return serve(start, false);
}

Result cuDriverGetVersion(int* version) {
  *version = std::atoi(setting("GPUSIM_VERSION", "13000").c_str());
  return Success;
}

Result cuDeviceGetCount(int* count) {
  return serve([&](Driver& d) { *count = d.devices.size(); });
}

Result cuDeviceGet(int* device, int ordinal) {
  return serve([&](Driver& d) { *device = &d.device(ordinal) - d.devices.data(); });
}

Result cuDeviceGetName(char* name, int size, int device) {
  return serve([&](Driver& d) {
    std::snprintf(name, std::max(size, 0), "gpusim simulator of sm_%d", d.device(device).model.capability);
  });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  return serve([&](Driver& d) { *value = attribute_of(d.device(device).model, attribute); });
}

}  // namespace gpusim
