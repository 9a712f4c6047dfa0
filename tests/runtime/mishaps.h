#pragma once

// The races and failures that the kernel cache and the tuning store must both survive.

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

namespace attnc::testing {

/// The lines that `action` prints on stderr.
inline std::vector<std::string> warnings_of(const std::function<void()>& action) {
  ::testing::internal::CaptureStderr();
  action();
  std::istringstream text(::testing::internal::GetCapturedStderr());
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

/// Runs `work(0)` to `work(count - 1)` in processes that start together, and returns their wait statuses.
/// A status is 0 if the work returned true.
inline std::vector<int> run_processes(int count, const std::function<bool(int)>& work) {
  std::array<int, 2> gate{};
  if (pipe(gate.data()) != 0) return {-1};
  std::vector<pid_t> children;
  for (int index = 0; index < count; ++index) {
    children.push_back(fork());
    if (children.back() != 0) continue;
    close(gate[1]);
    char none = 0;
    const bool released = read(gate[0], &none, 1) == 0;  // The last close of the other end ends the wait.
    [&]() noexcept { _exit(released && work(index) ? 0 : 1); }();
  }
  for (const int end : gate) close(end);
  std::vector<int> statuses(count, -1);
  for (int index = 0; index < count; ++index) waitpid(children[index], &statuses[index], 0);
  return statuses;
}

/// Makes this process die in the middle of any write that passes `bytes`.
inline void die_writing_past(rlim_t bytes) {
  const rlimit size{bytes, bytes};
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_FSIZE, &size);
  setrlimit(RLIMIT_CORE, &no_core);
}

/// Makes such a write fail instead, as on a full disk, until the end of the scope.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit size{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &size);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  void (*handler_)(int) = std::signal(SIGXFSZ, SIG_IGN);
};

}  // namespace attnc::testing
