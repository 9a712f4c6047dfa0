#include <algorithm>
#include <ranges>
#include <utility>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cpu/passes/packed_reads.h"
#include "attnc/codegen/cpu/passes/passes.h"
#include "attnc/codegen/plan.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::cpu {
namespace {

const Expr& read_in(const Expr& operand) { return operand.op() == Op::ToReal ? operand[0] : operand; }

class DotPreparer {
 public:
  DotPreparer(TileKernel& kernel, const Program& program) : kernel_(kernel), program_(program) {}

  void prepare(Block& block) {
    for (Statement& statement : std::exchange(block, {})) {
      if (Block* body = statement.body()) prepare(*body);
      const Dot* dot = statement.as<Dot>();
      if (dot == nullptr) {
        block.push_back(std::move(statement));
      } else if (dot->target.operands().back().same(kernel_.row) && !dot->right().depends_on(kernel_.row)) {
        along_rows(*dot, block);
      } else {
        along_width(*dot, block);
      }
    }
  }

 private:
  bool is_contiguous(const Expr& operand, const Expr& axis) const {
    return read_in(operand).number() == 0 && contiguous_axis(read_in(operand), program_).same(axis);
  }

  /// `value` in a new tile whose innermost axis is `last`.
  Expr copy(const Expr& value, const Expr& last, Block& block, std::string_view suffix = "_tile") {
    const Exprs reads = collect(value, is_read);
    if (const Expr earlier = find_copy(value, last, block); earlier.defined()) return earlier;
    Expr tile = kernel_.declare(reads[0].name() + std::string(suffix),
                                unite(subtract(value.free_axes(), {last}), {last}));
    block.emplace_back(Map{{tile, value}});
    copies_.insert(tile);
    return tile;
  }

  /// The same copy, if an earlier dot of the block has made it and its sources have not changed since.
  Expr find_copy(const Expr& value, const Expr& last, const Block& block) const {
    const NameSet sources = names_in(value);
    for (const Statement& statement : block | std::views::reverse) {
      if (overlap(writes_of(statement), sources)) break;
      const Map* map = statement.as<Map>();
      if (map != nullptr && copies_.contains(map->target) && map->value.same(value) &&
          map->target.operands().back().same(last))
        return map->target;
    }
    return {};
  }

  Expr as_vectors(const Expr& operand, const Expr& axis, Block& block) {
    if (is_contiguous(operand, axis)) return operand;
    for (const Statement& earlier : block | std::views::reverse) {
      const Map* map = earlier.as<Map>();
      if (overlap(writes_of(earlier), names_in(operand))) break;
      if (map != nullptr && map->value.same(operand) && copies_.contains(map->target) &&
          map->target.operands().back().same(axis))
        return map->target;
    }
    return *copies_.insert(copy(operand, axis, block)).first;
  }

  /// The axis along which a copy of `operand` is cheapest.
  Expr easiest_axis(const Expr& operand) const {
    const Expr axis = contiguous_axis(read_in(operand), program_);
    return axis.defined() ? axis : operand.free_axes().back();
  }

  Expr as_broadcasts(const Expr& operand, Block& block) {
    const Buffer* buffer = program_.find(read_in(operand).name());
    const bool is_ready =
        buffer == nullptr || (buffer->dtype == program_.algorithm.real_type() && operand.number() == 0);
    return is_ready ? operand : copy(operand, easiest_axis(operand), block);
  }

  /// The read that `tile` has just been copied from, if single elements can as well be taken from there.
  Expr uncopied(const Expr& tile, const Block& block) const {
    const Map* last = block.empty() ? nullptr : block.back().as<Map>();
    const bool is_copy = last != nullptr && last->target.same(tile) && last->value.op() == Op::Read;
    const Buffer* source = is_copy ? program_.find(last->value.name()) : nullptr;
    return source != nullptr && source->dtype == kernel_.real && last->value.number() == 0 ? last->value
                                                                                           : tile;
  }

  /// If `tile` has just been computed as a quantised row times its scales, that product. With few rows, it
  /// is cheaper to decode it in the dot's registers than to go through memory.
  Expr decoded(const Expr& tile, const Block& block) const {
    constexpr int64_t kMostRows = 8;
    const Map* last = block.empty() ? nullptr : block.back().as<Map>();
    if (last == nullptr || !last->target.same(tile) || last->value.op() != Op::Mul ||
        capacity_of(kernel_.row) > kFewRows || kernel_.row_multiple > kMostRows)
      return {};
    const Expr& lanes = tile.operands().back();
    if (!lanes.extent().is_const() || lanes.extent().integer() % kMostLanes != 0) return {};
    const Expr product = load_nibbles(last->value, lanes, program_);
    const auto is_stored = [&](const Expr& e) {
      return read_in(e).op() == Op::Read && read_in(e).number() == 0 && !kernel_.is_tile(read_in(e));
    };
    const auto is_scaled = [&](const Expr& row, const Expr& scale) {
      const bool is_row =
          is_intrinsic(row, Intrinsic::NibblesAt) || (is_stored(row) && is_contiguous(row, lanes));
      return is_row && scale.op() == Op::Read && is_stored(scale) && is_uniform(scale, lanes);
    };
    return is_scaled(product[0], product[1]) || is_scaled(product[1], product[0]) ? product : Expr();
  }

  void along_rows(Dot dot, Block& block) {
    dot.lanes = kernel_.row;
    dot.instruction = find_instruction(Instruction::Unit::Vector, dot.right_type);
    if (dot.instruction != nullptr) return along_rows_in_pairs(std::move(dot), block);
    const Expr left = as_vectors(dot.left(), kernel_.row, block);
    dot.value = left * as_broadcasts(dot.right(), block);
    block.emplace_back(std::move(dot));
  }

  /// 16-bit dot instructions take two neighbours along the reduced axis in each lane, so that axis is halved.
  void along_rows_in_pairs(Dot dot, Block& block) {
    const Expr whole = dot.over[0];
    const Expr& count = whole.extent();
    const Expr half = tile_axis(kernel_.names.fresh(whole.name() + "_pair"), simplify((count + 1) / 2),
                                (capacity_of(whole) + 1) / 2);
    const Expr has_second = simplify(half * 2 + 1 < count);
    const auto at = [&](const Expr& operand, const Expr& position) {
      return simplify(substitute(operand, {{whole, position}}));
    };
    const auto pairs = [&](const Expr& operand, const Expr& last) {
      const Expr second = simplify(select(has_second, at(operand, min(half * 2 + 1, count - 1)), 0.0));
      const Expr both = intrinsic(Intrinsic::Pair, {at(operand, half * 2), second});
      return copy(both, last, block, "_pairs");
    };
    const Expr left = pairs(dot.left(), kernel_.row);
    const Expr right = dot.right();
    if (has_second.is(true) && is_contiguous(right, whole)) {
      dot.value = left * intrinsic(Intrinsic::PairAt, {at(right, half * 2)});
    } else {
      dot.value = left * pairs(right, subtract(right.free_axes(), {whole}).back());
    }
    dot.over = {half};
    block.emplace_back(std::move(dot));
  }

  void along_width(Dot dot, Block& block) {
    dot.left_type = dot.right_type = std::nullopt;
    const Expr column = dot.target.operands().back();
    if (dot.left().depends_on(column)) {
      block.emplace_back(dot.as_sum());
      return;
    }
    // Many rows repay turning the right operand over.
    const bool is_reused = dot.target.depends_on(kernel_.row) && capacity_of(kernel_.row) >= 4 * kFewRows;
    // So do short sums beside many rows, which would spend most of their time adding up lanes.
    const bool is_short = kernel_.lanes == Lanes::Rows && capacity_of(dot.over[0]) <= 4 * kFewRows;
    const bool is_inner = is_contiguous(dot.right(), dot.over[0]) && !is_reused && !is_short;
    dot.lanes = is_inner ? dot.over[0] : column;
    const Expr fused = is_contiguous(dot.right(), dot.lanes) ? decoded(dot.right(), block) : Expr();
    const Expr left = is_inner    ? as_vectors(dot.left(), dot.lanes, block)
                      : is_reused ? uncopied(dot.left(), block)
                                  : dot.left();
    // A tensor's rows may lie a power of two apart, and then a panel of them does not stay in the first
    // cache.
    const bool is_packed = is_reused && !kernel_.is_tile(dot.right());
    const Expr right =
        is_packed ? copy(dot.right(), dot.lanes, block) : as_vectors(dot.right(), dot.lanes, block);
    dot.value = left * (fused.defined() ? fused : right);
    if (!is_inner || !dot.initial.defined()) {
      block.emplace_back(std::move(dot));
      return;
    }
    const Expr target = std::exchange(dot.target, kernel_.declare("part", dot.target.operands()));
    const Map add{{target, std::exchange(dot.initial, {}) + dot.target}};
    block.insert(block.end(), {std::move(dot), add});
  }

  TileKernel& kernel_;
  const Program& program_;
  /// The tiles that as_vectors() has made, which later dots may share.
  ExprSet copies_;
};

}  // namespace

void prepare_dots(TileKernel& kernel, const Program& program) {
  DotPreparer(kernel, program).prepare(kernel.body);
}

}  // namespace attnc::cpu
