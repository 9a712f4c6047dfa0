#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace gpusim {

/// Something that a kernel must not do.
struct Fault : std::runtime_error {
  enum Kind : uint8_t { OutOfBounds, Misaligned, Other };

  Fault(Kind kind, int thread, const std::string& message)
      : std::runtime_error(message), kind(kind), thread(thread) {}

  Kind kind;
  /// Its index in the block.
  int thread;
};

}  // namespace gpusim
