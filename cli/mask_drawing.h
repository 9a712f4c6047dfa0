#pragma once

#include <string>

#include "attnc/runtime/tile_map.h"

namespace attnc::cli {

/// A character for each tile.
std::string draw_text(const TileMap& map, const std::string& title);
std::string draw_svg(const TileMap& map, const std::string& title);

}  // namespace attnc::cli
