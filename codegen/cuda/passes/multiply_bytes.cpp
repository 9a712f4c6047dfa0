#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/passes/quantised.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// With more rows, so many warps use each element that widening it once, into shared memory, costs less.
constexpr int64_t kMostByteRows = 2 * kFragment;
/// Stands in for a magnitude of zero, and can still be divided by.
constexpr double kLeastUnit = 0x1p-100;
/// What the unit of a row's weights becomes in f16.
constexpr double kUnitInHalves = 1024;

class ByteDots {
 public:
  ByteDots(BlockKernel& kernel, const Program& program)
      : kernel_(kernel), program_(program), original_(kernel.body) {}

  /// False if the kernel is left unfit for use.
  bool convert() {
    convert_loops(kernel_.body);
    expand_leaves(kernel_.body, [&](Statement statement, Block& out) {
      const std::string name = statement.is<Map>() ? statement.assign()->target.name() : "";
      out.push_back(std::move(statement));
      if (sequels_.contains(name)) append(out, sequels_.at(name));
    });
    remove_tiles(kernel_, unused_);
    if (scales_.empty() || kernel_.columns.warps == 1) return true;
    // A warp must have whole blocks of nibbles, and a warp's other dots cannot take their columns that way.
    kernel_.columns.is_parted = true;
    return !any_statement(If{true, kernel_.body}, [](const Statement& statement) {
      const Dot* dot = statement.as<Dot>();
      return dot != nullptr && dot->instruction != nullptr && dot->right().op() != Op::Mul;
    });
  }

 private:
  void convert_loops(Block& block) {
    for (Statement& statement : std::exchange(block, {})) {
      Block after;
      if (Loop* loop = statement.as<Loop>(); loop != nullptr && loop->axis.defined()) {
        const Block steps = loop->body;
        expand_leaves(loop->body, [&](Statement leaf, Block& out) {
          const Dot* dot = leaf.as<Dot>();
          const std::optional<Quantised> bytes = dot != nullptr ? bytes_of(*dot) : std::nullopt;
          const bool is_along_sum = bytes && bytes->along.same(dot->over[0]);
          if (is_along_sum && can_take_keys(*dot, *bytes)) return take_keys(*dot, *bytes, out);
          if (bytes && !is_along_sum && can_take_values(*dot, steps, block))
            return take_values(*dot, *bytes, block, out, after);
          out.push_back(std::move(leaf));
        });
      } else if (Block* body = statement.body()) {
        convert_loops(*body);
      }
      block.push_back(std::move(statement));
      append(block, after);
    }
  }

  std::optional<Quantised> bytes_of(const Dot& dot) const {
    if (dot.instruction == nullptr || dot.instruction->unit != Instruction::Unit::Warp) return std::nullopt;
    const Map* definition = private_definition(dot.right(), dot.left_type, original_);
    if (definition == nullptr || count_mentions(original_, dot.right().name()) != 2) return std::nullopt;
    std::optional<Quantised> bytes = as_quantised(definition->value, program_);
    return bytes && fills_fragments(*bytes, dot) ? bytes : std::nullopt;
  }

  bool fills_fragments(const Quantised& bytes, const Dot& dot) const {
    if (!bytes.along.extent().is_const()) return false;
    const int64_t width = bytes.along.extent().integer();
    if (!bytes.has_nibbles) return width % kFragment == 0;
    const Spread& columns = kernel_.columns;
    // The addresses of a warp's part are cheap only if it starts at a multiple of a power of two.
    const auto part = static_cast<uint64_t>(columns.part(dot.lanes));
    return width % kNibbleBlock == 0 && width % columns.granule() == 0 &&
           (!bytes.along.same(dot.lanes) || columns.warps == 1 ||
            (part >= kNibbleBlock && std::has_single_bit(part)));
  }

  bool can_take_keys(const Dot& dot, const Quantised& bytes) const {
    return (bytes.has_nibbles || bytes.scale.is(1)) && !dot.initial.defined() &&
           count_mentions(original_, dot.left().name()) == 2 &&
           private_definition(dot.left(), dot.left_type, original_) != nullptr;
  }

  /// The sums must be this dot's own all through the loop, and at most be scaled by row.
  bool can_take_values(const Dot& dot, const Block& steps, const Block& before) const {
    const Expr& initial = dot.initial;
    const bool is_scaled = initial.defined() && initial.op() == Op::Mul && initial[0].same(dot.target) &&
                           !initial[1].depends_on(dot.lanes);
    return initial.defined() && (initial.same(dot.target) || is_scaled) && kernel_.in_registers(dot.left()) &&
           count_mentions(steps, dot.target.name()) == 1 && is_cleared(dot.target, before);
  }

  /// A power of two brings each row of the left operand into the range of f16, which loses nothing. Most rows
  /// lie there already.
  void take_keys(Dot dot, const Quantised& bytes, Block& out) {
    const Expr left = dot.left();
    const Expr depth = dot.over[0];
    if (bytes.has_nibbles) {
      const Expr scales = block_scales(bytes, dot.lanes, out);
      kernel_.move_to_shared(left, dot.instruction->operand);
      return out.push_back(on_nibbles(std::move(dot), left, bytes, scales));
    }
    if (dot.left_type == DType::F16) {
      kernel_.move_to_shared(left, DType::F16);
      return out.push_back(on_bytes(std::move(dot), left, bytes));
    }
    const Expr& source = private_definition(left, dot.left_type, original_)->value;
    if (const Buffer* buffer = source.op() == Op::Read ? program_.find(source.name()) : nullptr)
      kernel_.move_to_shared(left, buffer->dtype);
    const Expr unit = row_tile("unit");
    const Expr inverse = row_tile("inverse");
    const Expr halves = kernel_.declare_shared(left.name() + "_halves", left.operands(), DType::F16);
    sequels_[left.name()] = {
        Reduce{{.target = unit, .value = abs(left), .lanes = depth}, Op::MaxOver, {depth}},
        Map{{unit, select(unit == 0.0 || (0x1p-6 <= unit && unit < 0x1p15), 1.0,
                          intrinsic(Intrinsic::PowerBelow, {max(unit, kLeastUnit)}) * 0x1p-14)}},
        Map{{inverse, 1.0 / unit}}, Map{{.target = halves, .value = left * inverse, .lanes = depth}}};
    const Map restore{{.target = dot.target, .value = dot.target * unit, .lanes = dot.lanes}};
    out.push_back(on_bytes(std::move(dot), halves, bytes));
    out.emplace_back(If{intrinsic(Intrinsic::AnyDiffers, {symbol(unit.name())}, Type::Bool), {restore}});
  }

  void take_values(Dot dot, const Quantised& bytes, Block& before, Block& out, Block& after) {
    const Expr target = dot.target;
    const Expr sums =
        kernel_.declare_in(Space::Registers, bytes.has_nibbles ? Layout::Eights : Layout::EvenFirst,
                           target.name() + "_units", target.operands(), kernel_.real);
    before.emplace_back(Map{{.target = sums, .value = 0.0, .lanes = dot.lanes}});
    after.emplace_back(Map{{.target = target, .value = sums, .lanes = dot.lanes}});
    const Expr keep = dot.initial.same(target) ? Expr(1.0) : dot.initial[1];
    const Expr step = dot.over[0];
    const Expr scales = bytes.has_nibbles ? block_scales(bytes, step, out) : Expr();
    Rescaled left{dot.left(), keep};
    if (!bytes.has_nibbles || dot.left_type == DType::F16) {
      const Expr unit = row_tile("unit");
      before.emplace_back(Map{{unit, kLeastUnit}});
      left = bytes.has_nibbles ? in_units(unit, left, 1.0, largest_of(scales, out), out)
                               : in_units(unit, left, bytes.scale, 1.0, out);
      after.emplace_back(
          Map{{.target = target, .value = target * (unit * (1 / kUnitInHalves)), .lanes = dot.lanes}});
    }
    dot.target = sums;
    dot.initial = left.keep.is(1) ? sums : sums * left.keep;
    if (!bytes.has_nibbles) return out.push_back(on_bytes(std::move(dot), left.weights, bytes));
    // The weights are rounded only when a block's scales have multiplied them.
    dot.left_type.reset();
    out.push_back(on_nibbles(std::move(dot), left.weights, bytes, scales));
  }

  /// A step's weights, and the factor on the sums that it adds to.
  struct Rescaled {
    Expr weights;
    Expr keep;
  };

  /// Multiplies the weights by `scale`, and brings them into the range of f16, with room for a later factor
  /// of up to `later`. The sums are kept in a unit for each row, which takes the factors that they would be
  /// scaled by. Only a weight that outgrows the unit makes a new one, and has the sums rescaled.
  Rescaled in_units(const Expr& unit, const Rescaled& given, const Expr& scale, const Expr& later,
                    Block& out) {
    constexpr double kSlack = 32;
    const Expr step = given.weights.operands().back();
    const Expr weights = tile_like(given.weights, "scaled");
    const Expr sizes = tile_like(given.weights, "size");
    const Expr largest = row_tile("largest");
    const Expr carried = row_tile("carried");
    const Expr factor = row_tile("factor");
    const Expr inverse = row_tile("inverse");
    append(out, {Map{{.target = weights, .value = simplify(given.weights * scale), .lanes = step}},
                 Map{{.target = sizes, .value = simplify(abs(weights) * later), .lanes = step}},
                 Reduce{{.target = largest, .value = sizes, .lanes = step}, Op::MaxOver, {step}},
                 Map{{carried, max(kLeastUnit, simplify(unit * given.keep))}},
                 Map{{unit, select(largest > carried * kSlack, largest, carried)}},
                 Map{{inverse, kUnitInHalves / unit}},
                 Map{{factor, select(unit == carried, 1.0, carried * inverse * (1 / kUnitInHalves))}},
                 Map{{.target = weights, .value = weights * inverse, .lanes = step}}});
    return {weights, factor};
  }

  /// Has a step bring the scales of its nibbles to shared memory, and gives the one for each nibble. A value
  /// that is the start of its key finds them there.
  Expr block_scales(const Quantised& bytes, const Expr& step, Block& out) {
    const Expr number = bytes.along / kNibbleBlock;
    const int64_t count = capacity_of(bytes.along) / kNibbleBlock;
    const auto has_them = [&](const Statement& earlier) {
      const Map* map = earlier.as<Map>();
      return map != nullptr && scales_.contains(map->target.name()) && capacity_of(map->lanes) >= count &&
             substitute(bytes.scale, {{number, map->lanes}}).same(map->value);
    };
    if (const auto found = std::ranges::find_if(out, has_them); found != out.end())
      return found->assign()->target.with({step, number});
    const Expr block = tile_axis(kernel_.names.fresh("block"), count, count);
    const Expr tile = kernel_.declare_shared(bytes.read.name() + "_scales", {step, block}, kernel_.real);
    scales_.insert(tile.name());
    out.emplace_back(
        Map{{.target = tile, .value = simplify(substitute(bytes.scale, {{number, block}})), .lanes = block}});
    return tile.with({step, number});
  }

  /// The largest magnitude among each position's scales. One thread works it out for all.
  Expr largest_of(const Expr& scales, Block& out) {
    Expr largest = 0.0;
    for (int64_t block = 0; block < capacity_of(scales[1][0]) / kNibbleBlock; ++block)
      largest = intrinsic(Intrinsic::Larger, {largest, abs(scales.with({scales[0], block}))});
    Expr tile = kernel_.declare_shared("largest_scale", {scales[0]}, kernel_.real);
    out.emplace_back(Map{{.target = tile, .value = largest, .lanes = scales[0]}});
    return tile;
  }

  Statement on_bytes(Dot dot, const Expr& left, const Quantised& bytes) {
    unused_.insert(dot.right().name());
    dot.value = left * bytes.read;
    dot.left_type = dot.right_type = DType::F16;
    dot.instruction = find_instruction(Instruction::Unit::Warp, DType::F16);
    return dot;
  }

  /// Nibbles are exact in either 16-bit type, so the dot keeps its own.
  Statement on_nibbles(Dot dot, const Expr& left, const Quantised& bytes, const Expr& scales) {
    unused_.insert(dot.right().name());
    dot.value = left * (intrinsic(Intrinsic::Nibble, {bytes.read, bytes.along % 2}) * scales);
    return dot;
  }

  Expr row_tile(const std::string& hint) {
    return kernel_.declare_in(Space::Registers, Layout::Spread, hint, {kernel_.row}, kernel_.real);
  }
  Expr tile_like(const Expr& tile, const std::string& hint) {
    return kernel_.declare_in(Space::Registers, Layout::Spread, hint, tile.operands(), kernel_.real);
  }

  BlockKernel& kernel_;
  const Program& program_;
  const Block original_;
  /// The tiles that held widened operands, and the statements that follow the definition of a tile.
  NameSet unused_;
  std::map<std::string, Block> sequels_;
  /// The tiles that hold the scales of nibbles.
  NameSet scales_;
};

}  // namespace

void multiply_bytes(BlockKernel& kernel, const Program& program) {
  const auto is_bytes = [](const Buffer& buffer) { return size_of(buffer.dtype) == 1; };
  if (capacity_of(kernel.row) > kMostByteRows || std::ranges::none_of(program.buffers, is_bytes)) return;
  BlockKernel converted = kernel;
  if (ByteDots(converted, program).convert()) kernel = std::move(converted);
}

}  // namespace attnc::cuda
