#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)

namespace attnc {

/// A failure that is not the caller's doing: the system refused, or attnc has a bug.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A mistake in what the caller passed: a spec, an option, a tensor or a file.
class UserError : public Error {
 public:
  /// The mistakes that a program may want to tell apart. The message is for people, and its words may change.
  enum class Kind : uint8_t {
    Other,
    UnknownName,  ///< an option, input, choice or the like that does not exist
    BadValue,     ///< an option's value that is not of the option's type
    NoGradient,   ///< a gradient that is asked of an input on which no output depends smoothly
  };

  explicit UserError(const std::string& message, Kind kind = Kind::Other);

  Kind kind() const { return kind_; }
  /// The return addresses on the stack that threw it, innermost first. They lead to a line of a spec's file.
  const std::vector<void*>& callers() const { return callers_; }

 private:
  std::vector<void*> callers_;
  Kind kind_;
};

/// As in "unknown_name".
std::string_view to_string(UserError::Kind kind);

/// Throws a UserError with a formatted message.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw UserError(fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void refuse(UserError::Kind kind, fmt::format_string<Args...> message, Args&&... args) {
  throw UserError(fmt::format(message, std::forward<Args>(args)...), kind);
}

/// Refuses a name that is not among `known`, offering the nearest one and listing the rest.
[[noreturn]] void refuse_unknown(std::string_view kind, std::string_view name,
                                 const std::vector<std::string>& known);

/// Reports a broken invariant of attnc itself.
[[noreturn]] void internal_error(std::string_view what,
                                 std::source_location where = std::source_location::current());

}  // namespace attnc

#pragma GCC visibility pop
