#pragma once

#include <fmt/core.h>

#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace attnc {

/// A failure that is not the caller's doing: the system refused, or attnc has a bug.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A mistake in what the caller passed: a spec, an option, a tensor or a file.
class UserError : public Error {
 public:
  explicit UserError(const std::string& message);

  /// The return addresses on the stack that threw it, innermost first. They lead to a line of a spec's file.
  const std::vector<void*>& callers() const { return callers_; }

 private:
  std::vector<void*> callers_;
};

/// Throws a UserError with a formatted message.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw UserError(fmt::format(message, std::forward<Args>(args)...));
}

/// Refuses a name that is not among `known`, offering the nearest one and listing the rest.
[[noreturn]] void refuse_unknown(std::string_view kind, std::string_view name,
                                 const std::vector<std::string>& known);

/// Reports a broken invariant of attnc itself.
[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

}  // namespace attnc
