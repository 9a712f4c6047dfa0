#pragma once

#include <string>
#include <vector>

namespace attnc {

struct Finished {
  bool succeeded;
  /// Its standard output and error, together.
  std::string output;
};

/// Runs a program, which is looked up in PATH, with no shell. Throws an Error if it cannot be started.
Finished run_program(const std::vector<std::string>& words);

}  // namespace attnc
