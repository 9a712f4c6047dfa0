#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/tile/intrinsics.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// With more rows, so many warps use each element that widening it once, into shared memory, costs less.
constexpr int64_t kMostByteRows = 2 * kFragment;
/// Stands in for a magnitude of zero, and can still be divided by.
constexpr double kLeastUnit = 0x1p-100;

/// A right operand that is a tensor's bytes, times scales that are the same along the result's columns.
struct Bytes {
  Expr read;
  Expr scale;
  /// Whether neighbouring bytes are summed, as a key's are, or lie along the result's columns, as a value's
  /// do.
  bool is_along_sum;
};

class ByteDots {
 public:
  ByteDots(BlockKernel& kernel, const Program& program)
      : kernel_(kernel), program_(program), original_(kernel.body) {}

  void convert() {
    convert_loops(kernel_.body);
    expand_leaves(kernel_.body, [&](Statement statement, Block& out) {
      const std::string name = statement.is<Map>() ? statement.assign()->target.name() : "";
      if (!unused_.contains(name)) out.push_back(std::move(statement));
      if (sequels_.contains(name)) append(out, sequels_.at(name));
    });
    std::erase_if(kernel_.tiles, [&](const Tile& tile) { return unused_.contains(tile.name()); });
  }

 private:
  void convert_loops(Block& block) {
    for (Statement& statement : std::exchange(block, {})) {
      Block after;
      if (Loop* loop = statement.as<Loop>(); loop != nullptr && loop->axis.defined()) {
        const Block steps = loop->body;
        expand_leaves(loop->body, [&](Statement leaf, Block& out) {
          const std::optional<Bytes> bytes = leaf.is<Dot>() ? bytes_of(*leaf.as<Dot>()) : std::nullopt;
          if (bytes && bytes->is_along_sum && can_take_keys(*leaf.as<Dot>(), *bytes))
            return take_keys(*leaf.as<Dot>(), *bytes, out);
          if (bytes && !bytes->is_along_sum && can_take_values(*leaf.as<Dot>(), steps, block))
            return take_values(*leaf.as<Dot>(), *bytes, block, out, after);
          out.push_back(std::move(leaf));
        });
      } else if (Block* body = statement.body()) {
        convert_loops(*body);
      }
      block.push_back(std::move(statement));
      append(block, after);
    }
  }

  std::optional<Bytes> bytes_of(const Dot& dot) const {
    if (dot.instruction == nullptr || dot.instruction->unit != Instruction::Unit::Warp) return std::nullopt;
    const Map* definition = private_definition(dot.right(), dot.left_type, original_);
    if (definition == nullptr || count_mentions(original_, dot.right().name()) != 2) return std::nullopt;
    Exprs varying;
    Exprs scales;
    for (const Expr& factor : flatten(definition->value, Op::Mul))
      (factor.depends_on(dot.lanes) ? varying : scales)
          .push_back(factor.op() == Op::ToReal && factor.depends_on(dot.lanes) ? factor[0] : factor);
    const Buffer* buffer =
        varying.size() == 1 && varying[0].op() == Op::Read ? program_.find(varying[0].name()) : nullptr;
    if (buffer == nullptr || size_of(buffer->dtype) != 1 || buffer->dtype == DType::Bool) return std::nullopt;
    const Expr& read = varying[0];
    const Expr along = contiguous_axis(read, program_);
    if (!along.defined() || !read.depends_on(dot.over[0]) || !along.extent().is_const() ||
        along.extent().integer() % kFragment != 0)
      return std::nullopt;
    return Bytes{Expr::make(Op::Read, Type::Real, read.operands(), read.name(), read.number()),
                 simplify(product_of(scales, Type::Real)), along.same(dot.over[0])};
  }

  bool can_take_keys(const Dot& dot, const Bytes& bytes) const {
    return bytes.scale.is(1) && !dot.initial.defined() && count_mentions(original_, dot.left().name()) == 2 &&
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
  void take_keys(Dot dot, const Bytes& bytes, Block& out) {
    const Expr left = dot.left();
    const Expr depth = dot.over[0];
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

  /// The sums are kept in a unit for each row, which takes the factors that they would be scaled by. Only a
  /// scaled weight that outgrows the unit makes a new one, and has the sums rescaled.
  void take_values(Dot dot, const Bytes& bytes, Block& before, Block& out, Block& after) {
    constexpr double kSlack = 32;
    constexpr double kUnitInHalves = 1024;
    const Expr target = dot.target;
    const Expr step = dot.over[0];
    const Expr sums = kernel_.declare_in(Space::Registers, Layout::EvenFirst, target.name() + "_units",
                                         target.operands(), kernel_.real);
    const Expr unit = row_tile("unit");
    append(before, {Map{{.target = sums, .value = 0.0, .lanes = dot.lanes}}, Map{{unit, kLeastUnit}}});

    const Expr weights = tile_like(dot.left(), "scaled");
    const Expr sizes = tile_like(dot.left(), "size");
    const Expr largest = row_tile("largest");
    const Expr carried = row_tile("carried");
    const Expr factor = row_tile("factor");
    const Expr inverse = row_tile("inverse");
    append(out, {Map{{.target = weights, .value = simplify(dot.left() * bytes.scale), .lanes = step}},
                 Map{{.target = sizes, .value = abs(weights), .lanes = step}},
                 Reduce{{.target = largest, .value = sizes, .lanes = step}, Op::MaxOver, {step}},
                 Map{{carried, max(kLeastUnit, dot.initial.same(target) ? unit : unit * dot.initial[1])}},
                 Map{{unit, select(largest > carried * kSlack, largest, carried)}},
                 Map{{inverse, kUnitInHalves / unit}},
                 Map{{factor, select(unit == carried, 1.0, carried * inverse * (1 / kUnitInHalves))}},
                 Map{{.target = weights, .value = weights * inverse, .lanes = step}}});
    append(after,
           {Map{{.target = target, .value = sums, .lanes = dot.lanes}},
            Map{{.target = target, .value = target * (unit * (1 / kUnitInHalves)), .lanes = dot.lanes}}});
    dot.target = sums;
    dot.initial = sums * factor;
    out.push_back(on_bytes(std::move(dot), weights, bytes));
  }

  Statement on_bytes(Dot dot, const Expr& left, const Bytes& bytes) {
    unused_.insert(dot.right().name());
    dot.value = left * bytes.read;
    dot.left_type = dot.right_type = DType::F16;
    dot.instruction = find_instruction(Instruction::Unit::Warp, DType::F16);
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
};

}  // namespace

void multiply_bytes(BlockKernel& kernel, const Program& program) {
  const auto is_bytes = [](const Buffer& buffer) { return size_of(buffer.dtype) == 1; };
  if (capacity_of(kernel.row) <= kMostByteRows && std::ranges::any_of(program.buffers, is_bytes))
    ByteDots(kernel, program).convert();
}

}  // namespace attnc::cuda
