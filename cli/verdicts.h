#pragma once

#include <string>
#include <vector>

#include "json.h"

namespace attnc::cli {

/// Says how many tuning results apply `where`, and why the others do not. Each verdict is such a reason, or
/// empty.
std::string format_verdicts(const std::vector<std::string>& verdicts, std::string_view where);

/// Adds "unused" to a report, with a count for each reason, if some results do not apply.
Json with_verdicts(Json::Members members, const std::vector<std::string>& verdicts);

}  // namespace attnc::cli
