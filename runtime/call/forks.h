#pragma once

/// A forked process has a copy of its parent's memory, but only the thread that forked.
namespace attnc {

/// Has fork() on other threads wait until the end of the scope.
///
/// A child would wait for ever for a lock or a compilation that one of the lost threads had begun. The scope
/// must run no code of the host's, which may need what the forking thread holds, such as Python's lock.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

/// Whether the calling thread is the one that came through a fork, be that before attnc was loaded.
bool came_through_fork();

}  // namespace attnc
