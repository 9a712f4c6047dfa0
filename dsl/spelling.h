#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)

/// Words as people type them.
namespace attnc {

/// Only the letters of ASCII change, whatever the locale.
std::string lower_case(std::string_view text);

/// The place of `word` among `known`: spelled exactly, or else the only one that differs in letter case
/// alone.
std::optional<size_t> find_word(std::string_view word, const std::vector<std::string>& known);

/// The same, but a word that is not there is refused as an unknown `kind`.
size_t place_of_word(std::string_view kind, std::string_view word, const std::vector<std::string>& known);

/// Refuses what cannot be one of an option's choices, each of which is a name or a whole number.
void check_choice(const std::string& choice);

/// The entry of a table whose `name` is `word`, found in that way.
template <typename Table, typename Name>
const auto& entry_named(std::string_view kind, std::string_view word, const Table& table, Name name) {
  std::vector<std::string> known;
  for (const auto& entry : table) known.emplace_back(entry.*name);
  return table[place_of_word(kind, word, known)];
}

}  // namespace attnc

#pragma GCC visibility pop
