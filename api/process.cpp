#include "attnc/api/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "attnc/dsl/error.h"

namespace attnc {
namespace {

std::string drain(int descriptor) {
  std::string text;
  char chunk[4096];
  for (ssize_t count = 0; (count = read(descriptor, chunk, sizeof chunk)) != 0;) {
    if (count > 0) text.append(chunk, count);
    if (count < 0 && errno != EINTR) break;
  }
  return text;
}

}  // namespace

Finished run_program(const std::vector<std::string>& words) {
  std::vector<char*> argv;
  for (const std::string& word : words) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);

  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw Error(fmt::format("cannot make a pipe: {}", std::strerror(errno)));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output = drain(ends[0]);
  close(ends[0]);
  if (failure != 0) throw Error(fmt::format("cannot run '{}': {}", words[0], std::strerror(failure)));

  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return {status == 0, std::move(output)};
}

}  // namespace attnc
