#include "attnc/runtime/cuda/driver.h"

#include "attnc/runtime/call/environment.h"

namespace attnc::cuda {

std::string describe_result(int result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver().get_error_name.unchecked(result, &name) != 0) return fmt::format("CUDA error {}", result);
  if (driver().get_error_string.unchecked(result, &meaning) != 0) return name;
  return fmt::format("{} ({})", name, meaning);
}

const Driver& driver() {
  // Never destroyed: exit handlers may free tensors.
  static const auto* const opened = new Driver{Library(
      {read_environment().cuda_driver}, "cannot load the CUDA driver; ATTNC_CUDA_DRIVER names its library")};
  return *opened;
}

}  // namespace attnc::cuda
