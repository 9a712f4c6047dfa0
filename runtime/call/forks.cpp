#include "attnc/runtime/call/forks.h"

#include <pthread.h>
#include <unistd.h>

#include <fstream>
#include <new>
#include <shared_mutex>
#include <sstream>
#include <string>

namespace attnc {
namespace {

/// Delays share it, and a fork has it alone.
std::shared_mutex fork_gate;
thread_local int open_delays = 0;

// A thread may fork inside a delay of its own, as the CUDA driver does when it starts.
const int kForkHandlers = pthread_atfork([] { open_delays == 0 ? fork_gate.lock() : void(); },
                                         [] { open_delays == 0 ? fork_gate.unlock() : void(); },
                                         [] {
                                           // The child's thread has a new id, so it does not own the old
                                           // lock.
                                           new (&fork_gate) std::shared_mutex;
                                           if (open_delays > 0) fork_gate.lock_shared();
                                         });

/// Linux marks a process that has forked and run no new program since, in the ninth field of its status.
bool was_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

/// The process that loaded attnc, unless that was forked itself.
const pid_t kUnforkedProcess = was_forked() ? 0 : getpid();

}  // namespace

ForkDelay::ForkDelay() {
  if (open_delays++ == 0) fork_gate.lock_shared();
}

ForkDelay::~ForkDelay() {
  if (--open_delays == 0) fork_gate.unlock_shared();
}

bool came_through_fork() {
  const pid_t process = getpid();
  return process != kUnforkedProcess && gettid() == process;
}

}  // namespace attnc
