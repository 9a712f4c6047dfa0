#include "attnc/codegen/emit/writer.h"

namespace attnc {
namespace {

constexpr size_t kLineWidth = 120;

bool is_printable(char c) { return c >= ' ' && c <= '~'; }

/// Where to break a long line of code: the last space outside quotes at which it is shallowest in brackets.
size_t find_break(std::string_view line, size_t room) {
  size_t best = std::string_view::npos;
  int best_depth = 0;
  int depth = 0;
  for (size_t n = 0; n < line.size() && line[n] != '"' && (n <= room || best == std::string_view::npos);
       ++n) {
    depth += (line[n] == '(' || line[n] == '[') - (line[n] == ')' || line[n] == ']');
    const bool follows_operator =
        n > 0 && std::string_view(",=+-?:&|").find(line[n - 1]) != std::string_view::npos;
    if (line[n] == ' ' && follows_operator && n >= room / 3 &&
        (best == std::string_view::npos || depth <= best_depth)) {
      best = n;
      best_depth = depth;
    }
  }
  return best;
}

}  // namespace

void Writer::add(std::string_view line) {
  const bool is_comment = line.starts_with("//");
  std::string prefix(2 * depth_, ' ');
  const std::string continuation = prefix + (is_comment ? "//     " : "    ");
  while (prefix.size() + line.size() > kLineWidth && prefix.size() < kLineWidth / 2 &&
         !line.starts_with('#')) {
    const size_t at = find_break(line, kLineWidth - prefix.size());
    if (at == std::string_view::npos) break;
    text_.append(prefix).append(line.substr(0, at)) += '\n';
    line.remove_prefix(at + 1);
    prefix = continuation;
  }
  text_.append(prefix).append(line) += '\n';
}

void Writer::close(size_t count, std::string_view after) {
  while (count-- > 0) {
    --depth_;
    line("}}{}", count == 0 ? after : "");
  }
}

void Writer::gap() {
  if (!text_.empty() && !text_.ends_with("\n\n") && !text_.ends_with("{\n")) text_ += '\n';
}

std::string c_string(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    // Question marks could form a trigraph.
    if (c == '"' || c == '\\' || c == '?') literal += '\\';
    literal += is_printable(c) ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

std::string c_comment(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const std::string last_two = {safe.empty() ? '*' : safe.back(), c};
    if (last_two == "*/" || last_two == "/*" || last_two == "??") safe += ' ';
    safe += is_printable(c) && c != '\\' ? c : ' ';
  }
  return safe;
}

}  // namespace attnc
