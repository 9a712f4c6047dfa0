#include "attnc/dsl/spelling.h"

#include <algorithm>

#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"

namespace attnc {

void check_choice(const std::string& choice) {
  if (choice.empty() || choice.find_first_not_of("0123456789") != std::string::npos)
    check_name("a choice", choice);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::optional<size_t> find_word(std::string_view word, const std::vector<std::string>& known) {
  if (const auto exact = std::ranges::find(known, word); exact != known.end()) return exact - known.begin();
  const std::string lower = lower_case(word);
  if (std::ranges::count(known, lower, lower_case) != 1) return std::nullopt;
  return std::ranges::find(known, lower, lower_case) - known.begin();
}

size_t place_of_word(std::string_view kind, std::string_view word, const std::vector<std::string>& known) {
  if (const std::optional<size_t> place = find_word(word, known)) return *place;
  refuse_unknown(kind, word, known);
}

}  // namespace attnc
