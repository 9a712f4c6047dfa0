#include <utility>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/dsl/ops.h"

namespace attnc::cuda {
namespace {

/// The one map that writes a tile, if only dots of one operand type read that tile. It can be kept as they
/// want it.
const Assign* private_definition(const Expr& tile, std::optional<DType> operand_type, const Block& body) {
  const Assign* definition = nullptr;
  int writes = 0;
  bool is_private = true;
  walk(body, [&](const Statement& statement) {
    const Assign* assign = statement.assign();
    if (assign == nullptr) return;
    if (assign->target.name() == tile.name()) {
      definition = assign;
      ++writes;
    }
    const bool is_dot = assign->kind == Assign::Kind::Dot && assign->operand_type == operand_type;
    is_private = is_private && (is_dot || !reads_of(statement).contains(tile.name()));
  });
  return is_private && writes == 1 && definition->kind == Assign::Kind::Map ? definition : nullptr;
}

class Stager {
 public:
  Stager(BlockKernel& kernel, const Program& program)
      : kernel_(kernel), program_(program), original_(kernel.body) {
    walk(original_, [&](const Statement& statement) {
      if (const auto* loop = std::get_if<Loop>(&statement); loop != nullptr && loop->axis.defined())
        steps_.push_back(loop->axis);
    });
  }

  void stage_dot(Assign dot, Block& out) {
    const DType dtype = dot.operand_type.value_or(program_.algorithm.real_type());
    const Expr left = stage_left(dot, dtype, out);
    Expr right = dot.value[1];
    if (!kernel_.is_tile(right)) {
      right = stage_reads(right, right.free_axes(), out);
    } else if (dot.operand_type) {
      kernel_.shared[right.name()] = {dtype};
    }
    dot.value = left * right;
    if (!dot.operand_type) dot.kind = Assign::Kind::Sum;
    out.emplace_back(std::move(dot));
  }

  /// A computed right operand has its raw elements copied first, so that they too can be asked for early.
  void stage_map(Assign map, Block& out) {
    const Exprs& axes = map.target.operands();
    const bool is_copied = map.value.op() == Op::Read && kernel_.is_copy(map, program_);
    if (kernel_.is_shared(map.target) && axes.size() == 2 && !contains(axes, kernel_.row) && !is_copied)
      map.value = stage_reads(map.value, axes, out);
    if (kernel_.lanes == Lanes::Rows && contains(steps_, map.lanes) && contains(axes, kernel_.row))
      map.value = stage_columns(map.value, map.lanes, out);
    out.emplace_back(std::move(map));
  }

  /// The same for sums, such as norms, that the steps of a scan share.
  void stage_sum(Assign sum, Block& out) {
    const Exprs axes = sum.axes();
    if (kernel_.is_shared(sum.target) && axes.size() == 2 && contains(steps_, axes[0]) &&
        !contains(axes, kernel_.row))
      sum.value = stage_reads(sum.value, axes, out);
    out.emplace_back(std::move(sum));
  }

 private:
  Expr stage_left(const Assign& dot, DType dtype, Block& out) {
    const Expr& left = dot.value[0];
    const Assign* definition = private_definition(left, dot.operand_type, original_);
    const auto is_computed = [&](const Expr& e) { return kernel_.is_tile(e) && e.depends_on(dot.over[0]); };
    const bool is_loaded = definition != nullptr && !any_node(definition->value, is_computed);
    // One warp's results are its next operand just as they lie.
    if (dot.operand_type && kernel_.columns.warps == 1 && kernel_.in_registers(left) && !is_loaded)
      return left;
    if (definition != nullptr) kernel_.shared[left.name()] = {dtype};
    if (kernel_.is_shared(left) && kernel_.shared.at(left.name()).dtype == dtype) return left;
    Expr copy = kernel_.declare_shared(left.name() + "_shared", left.operands(), dtype);
    out.emplace_back(Assign{.target = copy, .value = left, .lanes = dot.over[0]});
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
      return copy_of(e, contiguous_axis(e, program_).same(axes[0]) ? Exprs{axes[1], axes[0]} : axes, out);
    });
  }

  /// Every warp needs what is the same all down a column, such as a query's statistics beside a tile of keys.
  /// One early copy spares them all the wait.
  Expr stage_columns(const Expr& root, const Expr& axis, Block& out) {
    return rewrite(root, [&](const Expr& e) -> Expr {
      const Buffer* buffer = e.op() == Op::Read ? program_.find(e.name()) : nullptr;
      if (buffer == nullptr) return {};
      const bool fits = kernel_.has_async_copies && buffer->dtype == DType::F32 &&
                        e.free_axes().size() == 1 && e.depends_on(axis);
      return fits ? copy_of(e, {axis}, out) : e;
    });
  }

  /// A backward step has two dots for each of its operands, and they share one copy.
  Expr copy_of(const Expr& read, const Exprs& axes, Block& out) {
    for (const Statement& earlier : out) {
      const Assign* copy = earlier.assign();
      if (copy != nullptr && copy->value.same(read) && kernel_.is_copy(*copy, program_)) return copy->target;
    }
    Expr tile =
        kernel_.declare_shared(read.name() + "_tile", axes, program_.find(read.name())->dtype, read.type());
    out.emplace_back(Assign{.target = tile, .value = read, .lanes = axes.back()});
    return tile;
  }

  BlockKernel& kernel_;
  const Program& program_;
  const Block original_;
  /// The axes that span a step of some loop.
  Exprs steps_;
};

}  // namespace

void read_in_place(BlockKernel& kernel) {
  const Block original = kernel.body;
  for_assigns(kernel.body, [&](Assign& dot) {
    if (dot.kind != Assign::Kind::Dot) return;
    Exprs operands = dot.value.operands();
    for (Expr& operand : operands) {
      const Assign* definition =
          kernel.is_tile(operand) ? private_definition(operand, dot.operand_type, original) : nullptr;
      // A tile that the definition reads may have been overwritten since.
      if (definition != nullptr &&
          !any_node(definition->value, [&](const Expr& e) { return kernel.is_tile(e); }))
        operand = definition->value;
    }
    dot.value = dot.value.with(operands);
    dot.kind = Assign::Kind::Sum;
  });
}

void round_operands(BlockKernel& kernel) {
  expand_assigns(kernel.body, [&](Assign assign, Block& out) {
    if (assign.kind == Assign::Kind::Dot && kernel.in_registers(assign.value[0])) {
      const Expr left = assign.value[0];
      const Expr rounded = kernel.declare(left.name() + "_rounded", left.operands());
      kernel.fragments.insert(rounded.name());
      out.emplace_back(Assign{.target = rounded, .value = left, .lanes = assign.over[0]});
      assign.value = rounded * assign.value[1];
    }
    out.emplace_back(std::move(assign));
  });
}

void stage_operands(BlockKernel& kernel, const Program& program) {
  Stager stager(kernel, program);
  expand_assigns(kernel.body, [&](Assign assign, Block& out) {
    if (assign.kind == Assign::Kind::Dot) return stager.stage_dot(std::move(assign), out);
    if (assign.kind == Assign::Kind::Map) return stager.stage_map(std::move(assign), out);
    stager.stage_sum(std::move(assign), out);
  });
}

}  // namespace attnc::cuda
