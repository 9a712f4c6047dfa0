#include <algorithm>
#include <sstream>

#include "machine/launch.h"

namespace gpusim {
namespace {

std::ostream& operator<<(std::ostream& out, const Counts& counts) {
  return out << R"("instructions":)" << counts.instructions << R"(,"mma":)" << counts.mma << R"(,"fp8_mma":)"
             << counts.fp8_mma << R"(,"bulk_loads":)" << counts.bulk_loads << R"(,"bulk_stores":)"
             << counts.bulk_stores << R"(,"sectors_read":)" << counts.sectors_read << R"(,"sectors_written":)"
             << counts.sectors_written << R"(,"bank_conflicts":)" << counts.bank_conflicts;
}

std::ostream& operator<<(std::ostream& out, const Dim3& size) {
  return out << '[' << size[0] << ',' << size[1] << ',' << size[2] << ']';
}

}  // namespace

std::string report(const Launch& launch, const std::vector<Counts>& counts) {
  const std::vector<Instruction>& code = launch.kernel->code;
  Counts total;
  std::map<int, Counts> loops;
  std::ostringstream lines;
  for (size_t i = 0; i < code.size(); ++i) {
    if (counts[i].instructions == 0) continue;
    lines << (total.instructions == 0 ? "" : ",") << R"({"line":)" << code[i].line << R"(,"opcode":")"
          << code[i].opcode << R"(","loop":)" << code[i].loop << ',' << counts[i] << '}';
    total += counts[i];
    if (code[i].loop != 0) loops[code[i].loop] += counts[i];
  }
  const auto busiest = std::ranges::max_element(
      loops, {}, [](const auto& loop) { return std::pair(loop.second.mma, loop.second.instructions); });
  const auto [main_loop, in_main_loop] = loops.empty() ? std::pair<const int, Counts>() : *busiest;

  std::ostringstream out;
  out << R"({"kernel":")" << launch.kernel->name << R"(","grid":)" << launch.grid << R"(,"block":)"
      << launch.block << R"(,"shared_bytes":)"
      << launch.kernel->static_shared_bytes + launch.dynamic_shared_bytes << R"(,"total":{)" << total
      << R"(},"main_loop":{"loop":)" << main_loop << ',' << in_main_loop << R"(},"lines":[)" << lines.str()
      << "]}";
  return out.str();
}

}  // namespace gpusim
