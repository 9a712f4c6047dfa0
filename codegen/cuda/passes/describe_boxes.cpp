// A tensor map here does not have the tensor's own axes. Its box must stop at a count that only the kernel
// knows, such as the end of one sequence among packed ones, so it has an axis of rows that is just one box
// long. To copy `count` rows, the box starts `count` before that axis's end, and the engine treats the rest
// as outside the tensor. Two more axes, of chunks, then carry the box to any address.

#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/multiples.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// The positions of the two axes of chunks. The prelude's coordinates follow them.
constexpr int64_t kLowChunks = int64_t{1} << 30;
constexpr int64_t kHighChunks = int64_t{1} << 16;
/// The rows over which the swizzle repeats, and the most that one box may have.
constexpr int64_t kFewestBoxRows = 8;
constexpr int64_t kMostBoxRows = 256;

/// The rows of a tile, as boxes that neighbouring lanes copy. Each is some groups of `members` packed rows.
struct Cut {
  int64_t rows;
  int64_t members;
};

/// Works out how bulk copies would move one tile to or from a tensor.
class BoxFinder {
 public:
  BoxFinder(const Expr& load, const Exprs& axes, const Multiples& multiples, const BlockKernel& kernel,
            const Program& program)
      : load_(load),
        row_(axes[0]),
        column_(axes[1]),
        buffer_(*program.find(load.name())),
        chunk_(kChunkBytes / static_cast<int64_t>(size_of(buffer_.dtype))),
        multiples_(multiples),
        kernel_(kernel) {}

  struct Found {
    TensorMap map;
    Exprs corner;
  };

  std::optional<Found> find() const {
    const Expr column_step = step_along(load_[0], column_);
    if (!buffer_.is_aligned || !column_step.defined() || !column_step.is(1)) return std::nullopt;
    const int64_t capacity = capacity_of(row_);
    const int64_t members = row_.same(kernel_.row) ? kernel_.row_multiple : 1;
    for (int64_t rows = capacity; rows % kFewestBoxRows == 0 && capacity / rows <= kWarpLanes; rows /= 2) {
      for (const int64_t group : {int64_t{1}, members}) {
        if (rows > kMostBoxRows || rows % group != 0) continue;
        if (std::optional<Found> found = describe({rows, group})) return found;
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<Found> describe(const Cut& cut) const {
    const int64_t length = cut.rows / cut.members;
    const Expr outer = tile_axis("outer", length, length);
    const Expr member = tile_axis("member", cut.members, cut.members);
    const Expr first_row = cut.rows == capacity_of(row_) ? 0 : kernel_.thread % kWarpLanes * cut.rows;
    const auto placed = [&](const Expr& e) {
      return without_carries(substitute(e, {{row_, first_row + outer * cut.members + member}}), cut);
    };
    const auto at_corner = [&](const Expr& e) {
      return simplify(substitute(e, {{outer, 0}, {member, 0}, {column_, 0}}));
    };
    const Expr offset = placed(load_[0]);
    const Expr step = usable(step_along(offset, outer));
    const Expr member_step = usable(step_along(offset, member));
    if (!step.defined() || !member_step.defined() || !starts_on_a_chunk(at_corner(offset)))
      return std::nullopt;

    Expr count = length;
    Expr columns = capacity_of(column_);
    Expr first_column = 0;
    for (const Expr& term : flatten(load_[1], Op::And)) {
      const Expr holds = placed(term);
      if (holds.free_axes().empty()) {
        count = select(holds, count, 0);
        continue;
      }
      const Expr room = term.op() == Op::Less ? simplify(term[1] - term[0]) : Expr();
      if (!room.defined()) return std::nullopt;
      if (slope(room, column_) == -1 && at_corner(room).is_const()) {
        columns = simplify(min(columns, at_corner(room)));
      } else if (slope(room, column_) == -1 && !room.depends_on(row_) && is_only_limit(term)) {
        // The box is a part of a long row, as a bias's is, so the map has all the tensor's columns.
        columns = simplify(max(buffer_.shape.back(), 1));
        first_column = simplify(buffer_.shape.back() - at_corner(room));
        if (!starts_on_a_chunk(first_column)) return std::nullopt;
      } else if (const Expr rest = placed(room);
                 slope(rest, outer) == -cut.members && !room.depends_on(column_)) {
        // A count of packed rows is a whole number of groups.
        if (cut.members > 1 && !term[0].same(row_)) return std::nullopt;
        count = min(count, max(at_corner(rest), 0) / cut.members);
      } else {
        return std::nullopt;
      }
    }
    Found found{
        map_of(columns, cut, step, member_step),
        {first_column, simplify(length - count), simplify(at_corner(offset) - first_column + count * step)}};
    if (cut.members > 1) found.corner.insert(found.corner.begin() + 1, 0);
    return found;
  }

  /// Whether no other term of the guard limits the columns.
  bool is_only_limit(const Expr& term) const {
    return !all_of(subtract(flatten(load_[1], Op::And), {term})).depends_on(column_);
  }

  TensorMap map_of(const Expr& columns, const Cut& cut, const Expr& step, const Expr& member_step) const {
    const int64_t length = cut.rows / cut.members;
    const int64_t panel = panel_chunks(capacity_of(column_) / chunk_);
    // Nothing is read of an empty tensor, but its map must still be one that the driver takes.
    Expr is_empty = false;
    for (const Expr& extent : buffer_.shape) is_empty = is_empty || extent <= 0;
    const auto unless_empty = [&](const Expr& e) { return simplify(select(is_empty, 0, e)); };
    TensorMap map{.buffer = buffer_.name,
                  .extents = {columns, length, kLowChunks, kHighChunks},
                  .strides = {1, unless_empty(step), chunk_, chunk_ * kLowChunks},
                  .box = {panel * chunk_, length, 1, 1},
                  .swizzle_bytes = panel > 1 ? panel * kChunkBytes : 0,
                  .origin = simplify(select(is_empty, chunk_, -length * step))};
    if (cut.members > 1) {
      map.extents.insert(map.extents.begin() + 1, cut.members);
      map.strides.insert(map.strides.begin() + 1, unless_empty(member_step));
      map.box.insert(map.box.begin() + 1, cut.members);
    }
    return map;
  }

  /// Splits each / and % of a sum in two, where its scalar part is a whole number of groups or of boxes. A
  /// page's look-up is then plainly the same all over a box.
  Expr without_carries(const Expr& root, const Cut& cut) const {
    return simplify(rewrite(root, {}, [&](const Expr& e) -> Expr {
      if ((e.op() != Op::Div && e.op() != Op::Mod) || e.type() != Type::Int || !e[1].is_const() ||
          e[1].integer() < 1)
        return {};
      Linear base = Linear::of(e[0]);
      const Expr within =
          base.take([](const Linear::Term& term) { return term.atom.op() == Op::Axis; }).to_expr();
      const Expr start = base.to_expr();
      const int64_t divisor = e[1].integer();
      if (!start.free_axes().empty()) return {};
      if (multiples_.holds(start, divisor))
        return e.op() == Op::Div ? start / divisor + within / divisor : within % divisor;
      const Range range = range_of(within);
      if (divisor % cut.rows != 0 || !multiples_.holds(start, cut.rows) || range.low < 0 ||
          range.high >= static_cast<double>(cut.rows))
        return {};
      return e.op() == Op::Div ? start / divisor : start % divisor + within;
    }));
  }

  /// A step between rows that the host can work out. The stride of an axis with one position may be anything,
  /// so it counts as 0.
  Expr usable(const Expr& step) const {
    if (!step.defined() || !starts_on_a_chunk(step)) return {};
    ExprMap<Expr> strides;
    NameSet known;
    for (size_t axis = 0; axis < buffer_.shape.size(); ++axis) {
      known.merge(names_in(buffer_.shape[axis]));
      if (buffer_.stride_names.empty()) continue;
      const Expr stride = symbol(buffer_.stride_names[axis]);
      strides[stride] = select(buffer_.shape[axis] > 1, stride, 0);
      known.insert(stride.name());
    }
    const auto is_backwards = [](const Linear::Term& term) { return term.factor < 0; };
    const Linear sum = Linear::of(step);
    if (!std::ranges::includes(known, names_in(step)) || sum.constant < 0 ||
        std::ranges::any_of(sum.terms, is_backwards))
      return {};
    return simplify(substitute(step, strides));
  }

  bool starts_on_a_chunk(const Expr& offset) const {
    ExprMap<Expr> whole;
    for (const std::string& name : buffer_.stride_names) whole[symbol(name)] = symbol(name) * chunk_;
    return multiples_.holds(substitute(offset, whole), chunk_);
  }

  Expr load_;
  Expr row_;
  Expr column_;
  const Buffer& buffer_;
  int64_t chunk_;
  const Multiples& multiples_;
  const BlockKernel& kernel_;
};

class BoxDescriber {
 public:
  BoxDescriber(BlockKernel& kernel, const Program& program)
      : kernel_(kernel), program_(program), multiples_(kernel.body) {}

  void describe(Block& block, bool is_in_loop) {
    for (Statement& statement : std::exchange(block, {})) {
      if (Block* body = statement.body()) describe(*body, is_in_loop || statement.is<Loop>());
      if (auto* copy = statement.as<Copy>()) make_bulk(*copy, kernel_.tile_of(tile_in(*copy)).axes());
      if (auto* map = statement.as<Map>(); map != nullptr && !is_in_loop && stage_result(*map, block))
        continue;
      block.push_back(std::move(statement));
    }
  }

 private:
  bool make_bulk(Copy& copy, const Exprs& axes) {
    if (axes.size() != 2) return false;
    const Expr& load = copy.target.op() == Op::Load ? copy.target : copy.value;
    std::optional<BoxFinder::Found> found = BoxFinder(load, axes, multiples_, kernel_, program_).find();
    if (!found) return false;
    copy.engine = Copy::Engine::Bulk;
    copy.map = found->map.name = kernel_.names.fresh(load.name() + "_map");
    copy.corner = std::move(found->corner);
    kernel_.tensor_maps.push_back(std::move(found->map));
    return true;
  }

  /// Sends a 16-bit result through shared memory, so that its warps need not wait for their stores.
  bool stage_result(const Map& store, Block& out) {
    const Buffer* buffer = store.target.op() == Op::Load ? program_.find(store.target.name()) : nullptr;
    if (buffer == nullptr || !kernel_.stages_results || size_of(buffer->dtype) != 2 || store.run < 2 ||
        kernel_.is_flat(store) || store.target.free_axes().size() != 2 ||
        !store.target.depends_on(kernel_.row))
      return false;
    const Exprs axes = {kernel_.row, store.lanes};
    Copy copy{{.target = store.target, .lanes = store.lanes}};
    if (!make_bulk(copy, axes)) return false;
    copy.value = kernel_.declare_shared(buffer->name + "_tile", axes, buffer->dtype);
    out.emplace_back(
        Map{{.target = copy.value, .value = store.value, .lanes = store.lanes, .run = store.run}});
    out.emplace_back(std::move(copy));
    return true;
  }

  BlockKernel& kernel_;
  const Program& program_;
  Multiples multiples_;
};

}  // namespace

void describe_boxes(BlockKernel& kernel, const Program& program) {
  if (kernel.strategy.has_roles) BoxDescriber(kernel, program).describe(kernel.body, false);
}

}  // namespace attnc::cuda
