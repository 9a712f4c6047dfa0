#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "attnc/dsl/algorithm.h"
#include "attnc/dsl/options.h"

namespace attnc::cli {

/// What to compute, in the user's words: SPEC, -D, --with, --grad and --pass.
struct Request {
  std::string spec;
  Options options;
  std::vector<std::string> with;
  std::vector<std::string> grad;
  std::optional<Pass> pass;
};

/// A parsed command line. Each command reads the fields whose flags it offers.
struct Arguments {
  Request request;
  Options schedule;
  std::string target = "cpu";
  int threads = 0;
  bool json = false;

  std::string stage;
  std::string after;
  std::vector<std::string> inputs;
  std::optional<std::string> state;
  /// The file or folder that -o, --export or --import names.
  std::string path;
  std::optional<std::string> name;
  uint64_t seed = 0;
  /// How long to time or to tune.
  std::optional<double> seconds;
  std::optional<std::string> workload;
  bool exhaustive = false;
};

}  // namespace attnc::cli
