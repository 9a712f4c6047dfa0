#include "attnc/codegen/emit/prelude.h"

#include <algorithm>
#include <cctype>
#include <sstream>

namespace attnc {
namespace {

/// Adds the identifiers that stand outside comments.
void add_words(Words& words, std::string_view code) {
  const auto is_word = [](char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; };
  while (!code.empty()) {
    const size_t length = std::ranges::find_if_not(code, is_word) - code.begin();
    if (length > 0) words.emplace(code.substr(0, length));
    code.remove_prefix(code.starts_with("//") ? std::min(code.find('\n'), code.size())
                                              : std::max<size_t>(length, 1));
  }
}

}  // namespace

std::vector<Piece> pieces_of(std::span<const std::string_view> files, const Words& facts) {
  constexpr std::string_view kMarker = "\n//@ ";
  std::vector<Piece> pieces;
  for (const std::string_view file : files) {
    for (size_t at = file.find(kMarker); at != std::string_view::npos;) {
      const size_t heading = at + kMarker.size();
      const size_t body = file.find('\n', heading) + 1;
      at = file.find(kMarker, body);
      std::istringstream words(std::string(file.substr(heading, body - heading)));
      Piece piece{.text = std::string(file.substr(body, at - body)) + "\n"};
      words >> piece.name;
      bool fits = std::ranges::find(pieces, piece.name, &Piece::name) == pieces.end();
      for (std::string condition; words >> condition;) fits = fits && facts.contains(condition);
      if (fits) pieces.push_back(piece);
    }
  }
  return pieces;
}

std::string used_pieces(std::string_view code, const std::vector<Piece>& pieces) {
  Words used;
  add_words(used, code);
  std::string text;
  for (size_t n = pieces.size(); n-- > 0;) {
    if (!used.contains(pieces[n].name)) continue;
    add_words(used, pieces[n].text);
    text.insert(0, pieces[n].text);
  }
  return text;
}

}  // namespace attnc
