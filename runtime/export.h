#pragma once

#include <map>
#include <string>
#include <vector>

#include "attnc/runtime/problem.h"
#include "attnc/runtime/settings.h"

#pragma GCC visibility push(default)

namespace attnc {

/// Writes a kernel out for use without attnc: NAME.cpp (NAME.cu for a GPU), NAME.h and NAME.json, by file
/// name.
///
/// `problems` differ in run-time dimensions only. Each one's schedule is baked in for its shape bucket, and
/// so is every schedule that has been tuned for this algorithm and target.
std::map<std::string, std::string> export_kernel(const std::string& name,
                                                 const std::vector<Problem>& problems,
                                                 const Settings& settings);

/// For each record of the tuning store, why export_kernel() leaves it out, or empty text if it is baked in.
std::vector<std::string> judge_tuning_for_export(const Problem& problem, const Settings& settings);

}  // namespace attnc

#pragma GCC visibility pop
