#pragma once

#include <functional>

#include "commands.h"

namespace attnc::cli {

using Command = std::function<Report(const Arguments&)>;

struct Invocation {
  Command command;
  Arguments arguments;
};

/// Refuses bad usage. `--help` and `--version` give a command that reports their text.
Invocation parse_command_line(int argc, const char* const* argv);

}  // namespace attnc::cli
