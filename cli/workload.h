#pragma once

#include <string>
#include <vector>

#include "arguments.h"
#include "request.h"

namespace attnc::cli {

/// Every shape of a workload file, which docs/cli.md describes. Any fault refuses the whole file.
///
/// `shared` comes from the command line. Its spec serves the entries that name none, its options override
/// theirs, and its inputs join theirs.
std::vector<Example> read_workload(const std::string& path, const Arguments& shared);

}  // namespace attnc::cli
