// Kernels that are sound, until their last argument plants a fault.

#pragma once

#include <span>

#include "harness.h"

namespace gpusim::tests {

struct Planted {
  const char* name;
  Result result;
  const char* complaint;
  const char* body;
};

inline void PrintTo(const Planted& planted, std::ostream* out) { *out << planted.name; }

/// The source of a kernel for each body, which starts with `opening`.
std::string kernels_of(std::span<const Planted> faults, const char* prelude = "", const char* opening = "");

/// Runs two blocks. `in` has 256 zeros, `out` has 64 unwritten ints, and `s` has 512.
Result run_planted(const std::string& name, int bad, const std::string& ptx, unsigned threads = 64);

void expect_only_the_fault(const std::string& ptx, unsigned threads, const Planted& planted);

}  // namespace gpusim::tests
