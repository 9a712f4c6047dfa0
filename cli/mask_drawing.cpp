#include "mask_drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace attnc::cli {
namespace {

struct TileKind {
  const char* name;
  char sign;
  const char* colour;
};
constexpr TileKind kTileKinds[] = {
    {"skipped", '.', "#eeeeee"}, {"partial", '+', "#f2b134"}, {"whole", '#', "#1f5fa8"}};

size_t kind_of(const TileMap::Tile& tile) { return tile.is_whole ? 2 : 1; }

/// The percentage of the scores in tiles of each kind.
std::array<double, 3> shares_of(const TileMap& map) {
  std::array<double, 3> shares = {100, 0, 0};
  for (const TileMap::Tile& tile : map.tiles) {
    const double share = 100.0 * static_cast<double>((tile.bottom - tile.top) * (tile.right - tile.left)) /
                         static_cast<double>(map.rows * map.keys);
    shares[kind_of(tile)] += share;
    shares[0] = std::max(shares[0] - share, 0.0);
  }
  return shares;
}

std::string caption_of(const TileMap& map) {
  return fmt::format("{} rows ({}) down, {} keys ({}) across, in tiles of {} x {}", map.rows, map.row_axes,
                     map.keys, map.key_axis, map.tile_rows, map.tile_keys);
}

}  // namespace

std::string draw_text(const TileMap& map, const std::string& title) {
  std::vector<std::string> lines(
      (map.rows + map.tile_rows - 1) / map.tile_rows,
      std::string((map.keys + map.tile_keys - 1) / map.tile_keys, kTileKinds[0].sign));
  for (const TileMap::Tile& tile : map.tiles)
    lines[tile.top / map.tile_rows][tile.left / map.tile_keys] = kTileKinds[kind_of(tile)].sign;
  std::string text = title + "\n" + caption_of(map) + "\n";
  for (const std::string& line : lines) text += "  " + line + "\n";
  const std::array<double, 3> shares = shares_of(map);
  for (size_t n = 0; n < shares.size(); ++n)
    text += fmt::format("{} {}: {:.0f}% of the scores\n", kTileKinds[n].sign, kTileKinds[n].name, shares[n]);
  return text;
}

/// The title and the caption hold only names and numbers, so they need no escapes.
std::string draw_svg(const TileMap& map, const std::string& title) {
  constexpr double kSide = 600;
  const double height =
      std::clamp(kSide * static_cast<double>(map.rows) / static_cast<double>(std::max<int64_t>(map.keys, 1)),
                 40.0, kSide);
  std::string svg = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' font-family='sans-serif' "
      "font-size='12'>\n"
      "<title>{2}</title>\n<rect width='100%' height='100%' fill='white'/>\n"
      "<text x='20' y='22' font-weight='bold'>{3}</text>\n<text x='20' y='40'>{4}</text>\n"
      "<svg x='20' y='50' width='{5}' height='{6}' viewBox='0 0 {7} {8}' preserveAspectRatio='none'>\n"
      "<rect class='skipped' width='{7}' height='{8}' fill='{9}'/>\n",
      kSide + 40, height + 90, title, title.substr(0, title.find(' ')), caption_of(map), kSide, height,
      map.keys, map.rows, kTileKinds[0].colour);
  for (const TileMap::Tile& tile : map.tiles) {
    const TileKind& kind = kTileKinds[kind_of(tile)];
    svg += fmt::format(
        "<rect class='{}' x='{}' y='{}' width='{}' height='{}' fill='{}' stroke='white' "
        "vector-effect='non-scaling-stroke'/>\n",
        kind.name, tile.left, tile.top, tile.right - tile.left, tile.bottom - tile.top, kind.colour);
  }
  svg += "</svg>\n";
  const std::array<double, 3> shares = shares_of(map);
  for (size_t n = 0; n < shares.size(); ++n) {
    svg += fmt::format(
        "<rect x='{}' y='{}' width='12' height='12' fill='{}'/><text x='{}' y='{}'>{}: {:.0f}%</text>\n",
        20 + 130 * n, height + 62, kTileKinds[n].colour, 38 + 130 * n, height + 72, kTileKinds[n].name,
        shares[n]);
  }
  return svg + "</svg>\n";
}

}  // namespace attnc::cli
