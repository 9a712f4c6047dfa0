#pragma once

#include "attnc/runtime/kernel.h"
#include "attnc/runtime/problem.h"

/// What lets one test run on either kind of processor. A program links support/cpu_platform.cpp or
/// cuda/platform.cpp.
namespace attnc::testing {

/// "cpu" or "cuda".
std::string native_target();
/// Every named target of that kind that this machine can run. The last is the most portable.
std::vector<std::string> runnable_targets();

/// `settings`, with its pinned tiles shrunk until the processor can hold them. Any other refusal is thrown.
Settings fitted(Settings settings, const Problem& problem);

/// Runs a kernel on tensors of the host with NaN in its workspace, so that a read of something unwritten
/// shows.
Tensors run_on_garbage(const Kernel& kernel, const Tensors& inputs, Call call);

}  // namespace attnc::testing
