#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <new>

#include "attnc/dsl/error.h"
#include "command_line.h"

namespace attnc::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUserMistake = 2;

void print(const std::string& text) {
  if (std::fputs(text.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
    throw Error(fmt::format("cannot write to standard output: {}", std::strerror(errno)));
  }
}

int fail(int status, const char* message) {
  std::fprintf(stderr, "error: %s\n", message);
  return status;
}

int execute(int argc, const char* const* argv) {
  try {
    const auto [command, arguments] = parse_command_line(argc, argv);
    const Report report = command(arguments);
    print(arguments.json ? report.json.dump() : report.text);
    return report.failure.empty() ? 0 : fail(kFailure, report.failure.c_str());
  } catch (const UserError& error) {
    return fail(kUserMistake, error.what());
  } catch (const std::bad_alloc&) {
    return fail(kFailure, "out of memory; try smaller dimensions, or fewer splits");
  } catch (const std::exception& error) {
    return fail(kFailure, error.what());
  }
}

}  // namespace
}  // namespace attnc::cli

int main(int argc, char** argv) {
  // A write past the file size limit then fails like any other, and its partial file is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  return attnc::cli::execute(argc, argv);
}
