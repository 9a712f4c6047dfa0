#pragma once

#include <atomic>
#include <cstdio>
#include <mutex>
#include <set>
#include <string>

#pragma GCC visibility push(default)

namespace attnc {

/// Reports on stderr a trouble that does not stop the work.
inline void warn(const std::string& message) {
  std::fprintf(stderr, "attnc: warning: %s\n", message.c_str());
}

/// Gives a warning unless the process has given that very one before.
inline void warn_if_new(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> given;
  const std::lock_guard lock(mutex);
  if (given.insert(message).second) warn(message);
}

/// Passes on only the first warning, for a trouble that every later attempt would meet again.
class WarnOnce {
 public:
  void operator()(const std::string& message) {
    if (!warned_.test_and_set()) warn(message);
  }

 private:
  std::atomic_flag warned_;
};

}  // namespace attnc

#pragma GCC visibility pop
