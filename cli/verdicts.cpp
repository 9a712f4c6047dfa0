#include "verdicts.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "text.h"

namespace attnc::cli {
namespace {

std::map<std::string, size_t> count_reasons(const std::vector<std::string>& verdicts) {
  std::map<std::string, size_t> counts;
  for (const std::string& verdict : verdicts) {
    if (!verdict.empty()) ++counts[verdict];
  }
  return counts;
}

}  // namespace

std::string format_verdicts(const std::vector<std::string>& verdicts, std::string_view where) {
  if (verdicts.empty()) return "";
  const auto used = std::ranges::count(verdicts, "");
  std::string text = fmt::format("{} of {} {} {}\n", used, format_count(verdicts.size(), "tuning result"),
                                 used == 1 ? "applies" : "apply", where);
  for (const auto& [reason, count] : count_reasons(verdicts))
    text += fmt::format("  {} unused: {}\n", count, reason);
  return text;
}

Json with_verdicts(Json::Members members, const std::vector<std::string>& verdicts) {
  std::vector<Json> unused;
  for (const auto& [reason, count] : count_reasons(verdicts))
    unused.push_back(Json::object({{"count", count}, {"reason", reason}}));
  if (!unused.empty()) members.emplace_back("unused", unused);
  return Json::object(members);
}

}  // namespace attnc::cli
