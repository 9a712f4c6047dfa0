#include "attnc/codegen/cpu/prelude.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <set>
#include <sstream>

namespace attnc::cpu {
namespace {

constexpr std::string_view kFiles[] = {
#include "vectors.text"
    ,
#include "memory.text"
    ,
#include "math.text"
    ,
#include "tasks.text"
};

struct Piece {
  std::string name;
  std::string text;
};

using Words = std::set<std::string, std::less<>>;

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

/// The pieces whose text depends on the number of lanes.
std::vector<Piece> lane_pieces(int lanes) {
  const auto list = [&](const std::function<int(int)>& entry) {
    std::string text;
    for (int n = 0; n < lanes; ++n) text += fmt::format("{}{}", n == 0 ? "" : ", ", entry(n));
    return text;
  };
  const auto shuffle = [&](const std::string& name, const std::function<int(int)>& source) {
    return Piece{
        name, fmt::format(
                  "inline vreal {}(vreal a, vreal b) {{\n  return __builtin_shufflevector(a, b, {});\n}}\n\n",
                  name, list(source))};
  };
  return {{"kLaneNumbers",
           fmt::format("constexpr vreal kLaneNumbers = {{{}}};\n\n", list([](int n) { return n; }))},
          shuffle("even_lanes", [](int n) { return 2 * n; }),
          shuffle("odd_lanes", [](int n) { return 2 * n + 1; }),
          shuffle("zip_low", [=](int n) { return n / 2 + n % 2 * lanes; }),
          shuffle("zip_high", [=](int n) { return (lanes + n) / 2 + n % 2 * lanes; })};
}

/// For each name, the first piece whose conditions are all among `facts`.
std::vector<Piece> pieces_for(const Words& facts, int lanes) {
  constexpr std::string_view kMarker = "\n//@ ";
  std::vector<Piece> pieces;
  for (const std::string_view file : kFiles) {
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
      if (piece.name == "vreal") std::ranges::move(lane_pieces(lanes), std::back_inserter(pieces));
    }
  }
  return pieces;
}

}  // namespace

std::string prelude_for(std::string_view code, const Isa& isa, DType real) {
  const int lanes = isa.machine(real, 1).lanes;
  Words facts(isa.features.begin(), isa.features.end());
  facts.insert({std::string(to_string(real)), std::to_string(lanes)});
  const std::vector<Piece> pieces = pieces_for(facts, lanes);

  Words used;
  add_words(used, code);
  std::string text;
  for (size_t n = pieces.size(); n-- > 0;) {
    if (!used.contains(pieces[n].name)) continue;
    add_words(used, pieces[n].text);
    text.insert(0, pieces[n].text);
  }
  return fmt::format(
      "#define UNROLL _Pragma(\"GCC unroll 32\")\n\ntypedef int64_t i64;\ntypedef {} real;\nconstexpr int "
      "kLanes = {};\n\n{}",
      real == DType::F64 ? "double" : "float", lanes, text);
}

}  // namespace attnc::cpu
