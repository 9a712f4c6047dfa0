#pragma once

#include "attnc/codegen/tile/builder.h"
#include "attnc/codegen/tile/search.h"
#include "attnc/codegen/tile/visibility.h"

/// Tiles for masks that take a position apart into coordinates, as a window on an image or a video does.
///
/// In an image that is 64 wide, a run of 64 queries with windows of 13 x 13 needs 13 x 64 keys. A patch of
/// 8 x 8 queries needs a box of only 20 x 20. So a tile of rows is a patch, and it streams the keys of its
/// box.
namespace attnc {

/// The extents of an image's axes, the innermost first. The outermost has whatever is left, and is not
/// listed.
using ImageSides = std::vector<int64_t>;

/// The image that a stage's mask sees in both its rows and its keys. Empty if there is none.
ImageSides image_of(const Stage& stage);

/// The positions whose coordinates run from `corner` for `sizes`, in rising order.
struct Box {
  ImageSides sides;
  Exprs corner;
  Exprs sizes;

  /// How many of them are below `limit`.
  Expr count_below(const Expr& limit) const;
  /// The position at these distances from the corner.
  Expr position(const Exprs& offsets) const;
};

/// An image, cut into boxes of one size that are as near to squares or cubes as divide it.
class Patches {
 public:
  Patches(ImageSides sides, int64_t positions);

  /// How many of them hold a position below `length`.
  Expr count(const Expr& length) const;
  Box at(const Expr& patch) const;
  /// The distances of a patch's n-th position from its corner.
  Exprs offsets(const Expr& n) const;
  /// Whether the image's sides let them be nearly as short as a cube along every axis.
  bool are_compact() const;

  /// Appends the scalars of the smallest box that holds `box` and is a whole number of patches along each
  /// axis. Its sizes count patches, which may start anywhere in the image.
  Box cover(TileBuilder& builder, const Box& box) const;
  /// Appends the scalars of a cover's n-th patch.
  Box within(TileBuilder& builder, const Box& cover, const Expr& n) const;

 private:
  ImageSides sides_;
  std::vector<int64_t> sizes_;
};

/// Appends a search for the smallest box that holds all of `run` that `mask` lets a tile of rows see.
Box visible_box(TileBuilder& builder, TileTests& tests, const ImageSides& sides, const Expr& mask,
                const Expr& key, const Run& run);

/// The positions of a box's elements from `first` on, along the tile axis `step`.
Expr positions_in_step(TileBuilder& builder, const Box& box, const Expr& first, const Expr& step);

/// The same mask on a patch of keys along `step`, with each term in just the coordinates that decide it, and
/// the terms of a coordinate side by side. Keys that share a coordinate then share its tests.
Expr by_coordinates(const Expr& mask, const ImageSides& sides, const Expr& step);

}  // namespace attnc
