#pragma once

#include <functional>

namespace attnc::cpu {

/// Runs `work`, which must not throw, on a thread that this process has started and keeps, and waits for it.
/// Only the process's first thread may call it.
void run_on_deputy(const std::function<void()>& work);

}  // namespace attnc::cpu
