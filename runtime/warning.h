#pragma once

#include <atomic>
#include <cstdio>
#include <string>

namespace attnc {

/// Reports on stderr a trouble that does not stop the work.
inline void warn(const std::string& message) {
  std::fprintf(stderr, "attnc: warning: %s\n", message.c_str());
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
