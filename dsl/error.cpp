#include "attnc/dsl/error.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <execinfo.h>
#include <algorithm>

#include "attnc/dsl/spelling.h"

namespace attnc {
namespace {

/// Edits between two names, where swapping neighbours counts as one.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      const size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

UserError::UserError(const std::string& message, Kind kind) : Error(message), callers_(32), kind_(kind) {
  callers_.resize(backtrace(callers_.data(), static_cast<int>(callers_.size())));
}

std::string_view to_string(UserError::Kind kind) {
  switch (kind) {
    case UserError::Kind::Other: return "other";
    case UserError::Kind::UnknownName: return "unknown_name";
    case UserError::Kind::BadValue: return "bad_value";
    case UserError::Kind::NoGradient: return "no_gradient";
  }
  internal_error("not a kind of mistake");
}

void refuse_unknown(std::string_view kind, std::string_view name, const std::vector<std::string>& known) {
  constexpr size_t kLongestName = 100;
  name = name.substr(0, kLongestName);
  std::string message = fmt::format("unknown {} '{}'", kind, name);
  const auto distance = [&](const std::string& other) {
    return edit_distance(lower_case(name), lower_case(other));
  };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  // A name of one letter is one edit from every other.
  if (nearest != known.end() && distance(*nearest) <= (name.size() + 1) / 3) {
    message += fmt::format("; did you mean '{}'?", *nearest);
  }
  if (!known.empty()) message += fmt::format("\n  known: {}", fmt::join(known, ", "));
  throw UserError(message, UserError::Kind::UnknownName);
}

void internal_error(std::string_view what, std::source_location where) {
  const std::string_view path = where.file_name();
  throw Error(fmt::format("internal error at {}:{}: {} (this is a bug in attnc)",
                          path.substr(path.rfind('/') + 1), where.line(), what));
}

}  // namespace attnc
