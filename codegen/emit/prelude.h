#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

/// Helpers for generated code. They are kept in files of pieces, and a source gets only those that it uses.
///
/// A piece starts with a line `//@ NAME CONDITION...`, and may use the pieces before it.
namespace attnc {

struct Piece {
  std::string name;
  std::string text;
};

using Words = std::set<std::string, std::less<>>;

/// For each name, the first piece whose conditions are all among `facts`.
std::vector<Piece> pieces_of(std::span<const std::string_view> files, const Words& facts);

/// The text of the pieces that `code` names, directly or through others.
std::string used_pieces(std::string_view code, const std::vector<Piece>& pieces);

}  // namespace attnc
