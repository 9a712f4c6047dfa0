#include <algorithm>
#include <utility>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// Whether a map moves elements of a tensor to shared memory as they are.
bool moves_as_is(const Map& map, const BlockKernel& kernel, const Program& program) {
  const Buffer* source = map.value.op() == Op::Read ? program.find(map.value.name()) : nullptr;
  return source != nullptr && kernel.is_flat(map) && kernel.is_shared(map.target) &&
         kernel.tile_of(map.target).dtype == source->dtype;
}

class Stager {
 public:
  Stager(BlockKernel& kernel, const Program& program)
      : kernel_(kernel), program_(program), original_(kernel.body) {
    walk(original_, [&](const Statement& statement) {
      if (const auto* loop = std::get_if<Loop>(&statement); loop != nullptr && loop->axis.defined()) {
        steps_.push_back(loop->axis);
        indices_.push_back(loop->index);
      }
    });
  }

  void stage_dot(Dot dot, Block& out) {
    if (dot.over[0].same(kernel_.row)) return stage_side_sum(std::move(dot), out);
    const Expr left = stage_left(dot, dot.left_type.value_or(kernel_.real), out);
    Expr right = dot.right();
    if (!kernel_.is_tile(right)) {
      right = stage_reads(right, right.free_axes(), out);
    } else if (dot.right_type) {
      kernel_.move_to_shared(right, *dot.right_type);
    }
    dot.value = left * right;
    out.push_back(dot.instruction != nullptr ? Statement(dot) : Statement(dot.as_sum()));
  }

  /// A computed right operand has its raw elements copied first, so that they too can be asked for early.
  void stage_map(Map map, Block& out) {
    const Exprs& axes = map.target.operands();
    if (takes_chunks() && map.target.free_axes().size() == 2 && map.target.depends_on(kernel_.row))
      return stage_rows(std::move(map), out);
    if (takes_chunks() && axes.size() == 1 && kernel_.in_registers(map.target) && is_in_step(map.value))
      map.value = stage_columns(map.value, axes[0], out);
    if (kernel_.is_shared(map.target) && axes.size() == 2 && !contains(axes, kernel_.row) &&
        !moves_as_is(map, kernel_, program_) && !widens_short_rows(map))
      map.value = stage_reads(map.value, axes, out);
    if ((kernel_.lanes == Lanes::Rows || kernel_.rows.lanes > 1) && contains(steps_, map.lanes) &&
        contains(axes, kernel_.row))
      map.value = stage_columns(map.value, map.lanes, out);
    out.emplace_back(std::move(map));
  }

  /// Where a tensor is contiguous along the rows, a thread's own elements lie far apart in it, each with an
  /// address to keep. So they pass through shared memory, in either direction.
  void stage_rows(Map map, Block& out) {
    const Exprs axes = {map.lanes, kernel_.row};
    const auto is_spread = [&](const Expr& e) { return kernel_.in_registers(e); };
    const Buffer* buffer = program_.find(map.target.name());
    if (kernel_.in_registers(map.target) && is_in_step(map.value)) {
      map.value = stage_columns(stage_reads(map.value, axes, out), map.lanes, out);
    } else if (buffer != nullptr && size_of(buffer->dtype) == 2 && any_node(map.value, is_spread)) {
      const Expr tile = kernel_.declare_shared(buffer->name + "_tile", axes, buffer->dtype);
      out.emplace_back(Map{{.target = tile,
                            .value = std::exchange(map.value, tile),
                            .lanes = std::exchange(map.lanes, kernel_.row)}});
    }
    out.emplace_back(std::move(map));
  }

  /// What a step adds to a tensor leaves from shared memory.
  void stage_addition(Copy copy, Block& out) {
    const Expr part = copy.value;
    copy.value = kernel_.declare_shared(part.name() + "_shared", part.operands(), kernel_.real);
    out.emplace_back(Map{{.target = copy.value, .value = part, .lanes = copy.lanes}});
    out.emplace_back(std::move(copy));
  }

  /// The same for sums, such as norms, that the steps of a scan share.
  void stage_sum(Reduce sum, Block& out) {
    const Exprs axes = unite(sum.target.free_axes(), sum.over);
    if (kernel_.is_shared(sum.target) && axes.size() == 2 && contains(steps_, axes[0]) &&
        !contains(axes, kernel_.row))
      sum.value = stage_reads(sum.value, axes, out);
    out.emplace_back(std::move(sum));
  }

 private:
  /// Whether it is a scan over chunks, whose loop has one position in a step.
  bool takes_chunks() const {
    return kernel_.lanes == Lanes::Rows && kernel_.strategy.result_type && steps_.size() == 1 &&
           steps_[0].extent().is(1);
  }

  /// Whether a map only widens 16-bit rows that are not whole chunks. A copy of those could not start early.
  bool widens_short_rows(const Map& map) const {
    const Buffer* source = map.value.op() == Op::Read ? program_.find(map.value.name()) : nullptr;
    return source != nullptr && size_of(source->dtype) == 2 && !kernel_.strategy.has_roles &&
           capacity_of(map.lanes) * 2 % kChunkBytes != 0;
  }

  bool is_in_step(const Expr& value) const {
    return any_node(value, [&](const Expr& e) { return contains(indices_, e); });
  }

  /// Every warpgroup needs all the rows of both operands. A score's dot has usually brought the right one
  /// already.
  void stage_side_sum(Dot dot, Block& out) {
    const Expr left = dot.left();
    const Expr shared =
        kernel_.declare_shared(left.name() + "_shared", left.operands(), dot.instruction->operand);
    out.emplace_back(Map{{.target = shared, .value = left, .lanes = left.operands().back()}});
    Expr right = dot.right();
    for_each<Map>(original_, [&](const Map& map) {
      if (map.value.same(dot.right()) && moves_as_is(map, kernel_, program_)) right = map.target;
    });
    if (!kernel_.is_tile(right)) right = stage_reads(right, {kernel_.row, dot.lanes}, out);
    kernel_.move_to_shared(right, dot.instruction->operand);
    dot.value = shared * right;
    out.emplace_back(std::move(dot));
  }

  Expr stage_left(const Dot& dot, DType dtype, Block& out) {
    const Expr& left = dot.left();
    const Map* definition = private_definition(left, dot.left_type, original_);
    const auto is_computed = [&](const Expr& e) { return kernel_.is_tile(e) && e.depends_on(dot.over[0]); };
    const bool is_loaded = definition != nullptr && !any_node(definition->value, is_computed);
    // One warp's results are its next operand just as they lie.
    if (dot.is_narrow() && kernel_.columns.warps == 1 && kernel_.in_registers(left) && !is_loaded)
      return left;
    if (definition != nullptr) kernel_.move_to_shared(left, dtype);
    if (kernel_.is_shared(left) && kernel_.tile_of(left).dtype == dtype) return left;
    Expr copy = kernel_.declare_shared(left.name() + "_shared", left.operands(), dtype);
    out.emplace_back(Map{{.target = copy, .value = left, .lanes = dot.over[0]}});
    return copy;
  }

  /// Copies each tensor that `root` reads along both `axes`, with the contiguous one last.
  Expr stage_reads(const Expr& root, const Exprs& axes, Block& out) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      const Buffer* buffer = e.op() == Op::Read ? program_.find(e.name()) : nullptr;
      if (buffer == nullptr) return {};
      // A convolution's taps overlap, and are left to the cache.
      if (!subtract(axes, e.free_axes()).empty() || !subtract(e.free_axes(), axes).empty() ||
          reads_in(root, e.name()).size() > 2 || !(is_float(buffer->dtype) || buffer->dtype == DType::I8))
        return e;
      if (const Expr packed = packed_copy_of(e, axes, out); packed.defined()) return packed;
      return copy_of(e, contiguous_axis(e, program_).same(axes[0]) ? Exprs{axes[1], axes[0]} : axes, out);
    });
  }

  /// Every warp needs what is the same all down a column, such as a query's statistics beside a tile of keys.
  /// One early copy spares them all the wait.
  Expr stage_columns(const Expr& root, const Expr& axis, Block& out) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      const Buffer* buffer = e.op() == Op::Read ? program_.find(e.name()) : nullptr;
      if (buffer == nullptr) return {};
      if (!kernel_.arch.has_tensor_pipeline() || e.free_axes().size() != 1 || !e.depends_on(axis)) return e;
      if (buffer->dtype == DType::F32) return copy_of(e, {axis}, out);
      // Other types cannot travel early, but one look-up of each element's page still serves all the lanes.
      const auto is_look_up = [&](const Expr& part) {
        return !part.same(e) && part.op() == Op::Read && part.depends_on(axis);
      };
      if (!is_float(buffer->dtype) || !any_node(e, is_look_up)) return e;
      Expr tile = kernel_.declare_shared(e.name() + "_tile", {axis}, kernel_.real);
      out.emplace_back(Map{{.target = tile, .value = e, .lanes = axis}});
      return tile;
    });
  }

  /// Where neighbours share an element, as 4-bit numbers share a byte and a scale, each element is copied
  /// once.
  Expr packed_copy_of(const Expr& read, const Exprs& axes, Block& out) {
    const Expr& last = read.operands().back();
    if (last.op() != Op::Div || !contains(axes, last[0]) || !last[1].is_const() || last[1].integer() < 2)
      return {};
    const Expr& axis = last[0];
    if (!axis.extent().is_const() || axis.extent().integer() % last[1].integer() != 0) return {};
    const int64_t count = axis.extent().integer() / last[1].integer();
    Expr& group = groups_[last];
    if (!group.defined()) group = tile_axis(kernel_.names.fresh(axis.name() + "_group"), count, count);
    const Expr once = substitute(read, {{last, group}});
    if (once.depends_on(axis)) return {};
    return substitute(copy_of(once, unite(subtract(axes, {axis}), {group}), out), {{group, last}});
  }

  /// A backward step has two dots for each of its operands, and they share one copy.
  Expr copy_of(const Expr& read, const Exprs& axes, Block& out) {
    for (const Statement& earlier : out) {
      const Map* copy = earlier.as<Map>();
      if (copy == nullptr || !moves_as_is(*copy, kernel_, program_)) continue;
      if (copy->value.same(read)) return copy->target;
      if (is_start_of(read, axes.back(), *copy, kernel_))
        return substitute(copy->target, {{copy->lanes, axes.back()}});
    }
    Expr tile =
        kernel_.declare_shared(read.name() + "_tile", axes, program_.find(read.name())->dtype, read.type());
    out.emplace_back(Map{{.target = tile, .value = read, .lanes = axes.back()}});
    return tile;
  }

  BlockKernel& kernel_;
  const Program& program_;
  const Block original_;
  /// The axes that span a step of some loop, and the indices of those loops.
  Exprs steps_;
  Exprs indices_;
  /// The axis for each quotient that indexes packed elements.
  ExprMap<Expr> groups_;
};

}  // namespace

void read_in_place(BlockKernel& kernel) {
  const Block original = kernel.body;
  kernel.reads_in_place = true;
  walk(kernel.body, [&](Statement& statement) {
    if (!statement.is<Dot>()) return;
    Dot dot = std::get<Dot>(statement);
    Exprs operands = dot.value.operands();
    for (Expr& operand : operands) {
      const Map* definition =
          kernel.is_tile(operand) ? private_definition(operand, dot.left_type, original) : nullptr;
      // A tile that the definition reads may have been overwritten since.
      if (definition != nullptr &&
          !any_node(definition->value, [&](const Expr& e) { return kernel.is_tile(e); }))
        operand = definition->value;
    }
    dot.value = dot.value.with(operands);
    statement = dot.as_sum();
  });
}

void stage_operands(BlockKernel& kernel, const Program& program) {
  Stager stager(kernel, program);
  expand_leaves(kernel.body, [&](Statement statement, Block& out) {
    if (const auto* dot = statement.as<Dot>()) return stager.stage_dot(*dot, out);
    if (const auto* map = statement.as<Map>()) return stager.stage_map(*map, out);
    if (const auto* copy = statement.as<Copy>()) return stager.stage_addition(*copy, out);
    if (const auto* sum = statement.as<Reduce>()) return stager.stage_sum(*sum, out);
    out.push_back(std::move(statement));
  });
  // A tile's place is known only when its last reader has been seen.
  walk(kernel.body, [&](Statement& statement) {
    if (const auto* map = statement.as<Map>(); map != nullptr && moves_as_is(*map, kernel, program))
      statement = Copy{{.target = map->target, .value = map->value, .lanes = map->lanes}};
  });
}

}  // namespace attnc::cuda
