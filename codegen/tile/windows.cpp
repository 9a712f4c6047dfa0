#include "attnc/codegen/tile/windows.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

/// A narrower image has little to skip. A wider one would outgrow the division in positions_in_step().
constexpr int64_t kNarrowestImage = 8;
constexpr int64_t kWidestImage = 4096;

/// What a chain of quotients and remainders of `axis` has divided it by in all, or 0 if `e` is no such chain.
int64_t scale_of(const Expr& e, const Expr& axis) {
  if (e.same(axis)) return 1;
  if ((e.op() != Op::Div && e.op() != Op::Mod) || !e[1].is_const() || e[1].integer() < 1) return 0;
  return scale_of(e[0], axis) * (e.op() == Op::Div ? e[1].integer() : 1);
}

/// The numbers of positions after which one of the coordinates that `mask` takes from `axis` starts again.
std::set<int64_t> periods_of(const Expr& mask, const Expr& axis) {
  std::set<int64_t> periods;
  visit(mask, [&](const Expr& e) {
    if (e.op() == Op::Mod && scale_of(e, axis) > 0) periods.insert(scale_of(e, axis) * e[1].integer());
    return true;
  });
  return periods;
}

/// The terms of a mask that can be tested with no pass over memory.
Expr terms_of_positions(const Expr& mask) {
  Exprs terms = flatten(mask, Op::And);
  std::erase_if(terms, [](const Expr& term) {
    const Exprs loads = collect(
        term, [](const Expr& e) { return e.op() == Op::Read || e.op() == Op::Axis || is_reduction(e.op()); });
    return std::ranges::any_of(loads, [](const Expr& e) {
      return e.op() == Op::Read ? !e.free_axes().empty() : e.op() != Op::Axis;
    });
  });
  return all_of(terms);
}

int64_t positions_within(const ImageSides& sides, size_t axis) {
  return std::reduce(sides.begin(), sides.begin() + static_cast<ptrdiff_t>(axis), int64_t{1},
                     std::multiplies());
}

}  // namespace

ImageSides image_of(const Stage& stage) {
  if (stage.rows.empty() || stage.stream.empty()) return {};
  const Expr positional = terms_of_positions(stage.mask());
  const std::set<int64_t> of_queries = periods_of(positional, stage.rows[0]);
  ImageSides sides;
  for (const int64_t period : periods_of(positional, stage.stream.back())) {
    const int64_t inner = positions_within(sides, sides.size());
    if (of_queries.contains(period) && period % inner == 0 && period > inner &&
        period / inner <= kWidestImage)
      sides.push_back(period / inner);
  }
  return positions_within(sides, sides.size()) >= kNarrowestImage ? sides : ImageSides{};
}

Expr Box::count_below(const Expr& limit) const {
  Expr count = 0;
  Expr volume = 1;
  for (size_t n = 0; n < sizes.size(); ++n) {
    const Expr whole = limit / positions_within(sides, n);
    const Expr offset = (n < sides.size() ? whole % sides[n] : whole) - corner[n];
    count = clamp(offset, 0, sizes[n]) * volume + select(0 <= offset && offset < sizes[n], count, 0);
    volume = volume * sizes[n];
  }
  return simplify(count);
}

Expr Box::position(const Exprs& offsets) const {
  Expr position = corner.back() + offsets.back();
  // The limits change no value. They let the simplifier take the position apart again where the mask does.
  for (size_t n = sides.size(); n-- > 0;)
    position = position * sides[n] + clamp(corner[n] + offsets[n], 0, sides[n] - 1);
  return simplify(position);
}

Patches::Patches(ImageSides sides, int64_t positions) : sides_(std::move(sides)) {
  for (const int64_t side : sides_) {
    const auto axes_left = static_cast<double>(sides_.size() + 1 - sizes_.size());
    const double ideal = std::pow(static_cast<double>(positions), 1 / axes_left);
    const auto misfit = [&](int64_t size) { return std::abs(std::log(static_cast<double>(size) / ideal)); };
    int64_t best = 1;
    for (int64_t size = 2; size <= side; ++size) {
      if (side % size == 0 && positions % size == 0 && misfit(size) <= misfit(best)) best = size;
    }
    sizes_.push_back(best);
    positions /= best;
  }
  sizes_.push_back(positions);
}

Expr Patches::count(const Expr& length) const {
  // Along each axis from the outermost, some slabs of patches lie wholly below the length, and one is cut.
  const std::function<Expr(size_t, const Expr&)> corners_below = [&](size_t n, const Expr& limit) -> Expr {
    if (n == 0) return ceil_div(limit, sizes_[0]);
    const int64_t slab = sizes_[n] * positions_within(sides_, n);
    const int64_t patches = positions_within(sides_, n) / positions_within(sizes_, n);
    return limit / slab * patches + min(corners_below(n - 1, limit % slab), patches);
  };
  return simplify(corners_below(sides_.size(), max(length, 0)));
}

Box Patches::at(const Expr& patch) const {
  Box box{.sides = sides_, .sizes = Exprs(sizes_.begin(), sizes_.end())};
  Expr rest = patch;
  for (size_t n = 0; n < sides_.size(); ++n) {
    box.corner.push_back(simplify(rest % (sides_[n] / sizes_[n]) * sizes_[n]));
    rest = rest / (sides_[n] / sizes_[n]);
  }
  box.corner.push_back(simplify(rest * sizes_.back()));
  return box;
}

Exprs Patches::offsets(const Expr& n) const {
  Exprs offsets;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    const Expr whole = n / positions_within(sizes_, axis);
    offsets.push_back(axis < sides_.size() ? whole % sizes_[axis] : whole);
  }
  return offsets;
}

bool Patches::are_compact() const {
  const auto positions = static_cast<double>(positions_within(sizes_, sizes_.size()));
  const double cube = std::pow(positions, 1 / static_cast<double>(sizes_.size()));
  return static_cast<double>(std::ranges::max(sizes_)) < 2.5 * cube;
}

Box Patches::cover(TileBuilder& builder, const Box& box) const {
  Box cover = box;
  for (size_t n = 0; n < sizes_.size(); ++n) {
    cover.sizes[n] = builder.let("patches", ceil_div(box.sizes[n], sizes_[n]), true);
    if (n < sides_.size())
      cover.corner[n] =
          builder.let("corner", min(box.corner[n], sides_[n] - cover.sizes[n] * sizes_[n]), true);
  }
  return cover;
}

Box Patches::within(TileBuilder& builder, const Box& cover, const Expr& n) const {
  Box patch{.sides = sides_, .sizes = Exprs(sizes_.begin(), sizes_.end())};
  Expr rest = n;
  for (size_t axis = 0; axis < sides_.size(); ++axis) {
    const Expr& count = cover.sizes[axis];
    const Expr lines =
        builder.let("lines", intrinsic(Intrinsic::Quotient, {rest, max(count, 1)}, Type::Int), true);
    // The limit changes no value. It shows that the patch ends within the image.
    const Expr last = sides_[axis] - sizes_[axis];
    const Expr start = cover.corner[axis] + (rest - lines * count) * sizes_[axis];
    patch.corner.push_back(simplify(min(builder.let("patch_corner", min(start, last), true), last)));
    rest = lines;
  }
  patch.corner.push_back(builder.let("patch_corner", cover.corner.back() + rest * sizes_.back(), true));
  return patch;
}

Box visible_box(TileBuilder& builder, TileTests& tests, const ImageSides& sides, const Expr& mask,
                const Expr& key, const Run& run) {
  const int64_t slice = positions_within(sides, sides.size());
  Box box{sides, Exprs(sides.size(), 0), Exprs(sides.begin(), sides.end())};
  box.corner.push_back(builder.let("first_slice", run.begin / slice, true));
  box.sizes.push_back(builder.let("slices", max(ceil_div(run.end, slice) - box.corner.back(), 0), true));
  for (size_t n = box.sizes.size(); n-- > 0;) {
    // The test lets every other coordinate have any value that is still in question.
    const Expr offset = natural(builder.kernel().names.fresh("offset"));
    Exprs offsets;
    for (const Expr& size : box.sizes)
      offsets.push_back(offsets.size() == n
                            ? offset
                            : tile_axis("across" + std::to_string(offsets.size()), size, kWidestImage));
    const Expr terms = simplify(substitute(terms_of_positions(mask), {{key, box.position(offsets)}}));
    const Run found = narrowest_short_run(builder, {0, box.sizes[n]}, offset,
                                          tests.coverage(true, terms, builder.block()).some);
    box.corner[n] = builder.let("corner", box.corner[n] + found.begin, true);
    box.sizes[n] = builder.let("side", found.end - found.begin, true);
  }
  return box;
}

Expr positions_in_step(TileBuilder& builder, const Box& box, const Expr& first, const Expr& step) {
  // Only the step's start is divided. The few positions after it use a reciprocal, which is exact for them.
  constexpr int64_t kOne = 1 << 26;
  Exprs offsets;
  Expr whole = first;
  Expr carry = step;
  for (size_t n = 0; n < box.sides.size(); ++n) {
    const Expr& size = box.sizes[n];
    const Expr lines = builder.let("lines", whole / size, true);
    const Expr along = builder.let("along", whole - lines * size, true) + carry;
    carry = min(along * builder.let("reciprocal", kOne / size + 1, true) / kOne, capacity_of(step));
    offsets.push_back(along - carry * size);
    whole = lines;
  }
  offsets.push_back(whole + carry);
  return box.position(offsets);
}

Expr by_coordinates(const Expr& mask, const ImageSides& sides, const Expr& step) {
  const auto coordinates_in = [&](const Expr& root) {
    return collect(root, [&](const Expr& e) { return scale_of(e, step) > 0; });
  };
  // Rounding down keeps a sign, and drops the inner coordinates if they cannot carry.
  const Expr coarse = rewrite(mask, {}, [&](const Expr& e) -> Expr {
    if ((e.op() != Op::Less && e.op() != Op::LessEqual) || e[0].type() != Type::Int) return {};
    const Expr margin = simplify(e[1] - e[0] - (e.op() == Op::Less ? 1 : 0));
    for (size_t n = sides.size(); n > 0; --n) {
      const Expr slabs = simplify(margin / positions_within(sides, n));
      if (coordinates_in(slabs).size() < coordinates_in(margin).size()) return 0 <= slabs;
    }
    return {};
  });
  Exprs groups;
  for (const Expr& term : flatten(coarse, Op::And)) {
    const auto alike = std::ranges::find_if(groups, [&](const Expr& group) {
      return std::ranges::equal(coordinates_in(group), coordinates_in(term), &Expr::same);
    });
    if (alike == groups.end()) {
      groups.push_back(term);
    } else {
      *alike = *alike && term;
    }
  }
  return simplify(all_of(groups));
}

}  // namespace attnc
