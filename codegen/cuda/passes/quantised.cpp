#include "attnc/codegen/cuda/passes/quantised.h"

#include <algorithm>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/nibbles.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc::cuda {
namespace {

/// `scale`, with each quotient of `axis` by whole blocks spelled as one of the block's number.
Expr by_blocks(const Expr& scale, const Expr& axis) {
  return rewrite(scale, [&](const Expr& e) -> Expr {
    const bool is_coarser = e.op() == Op::Div && e[0].same(axis) && e[1].is_const() &&
                            e[1].integer() > kNibbleBlock && e[1].integer() % kNibbleBlock == 0;
    return is_coarser ? axis / kNibbleBlock / (e[1].integer() / kNibbleBlock) : Expr();
  });
}

}  // namespace

std::optional<Quantised> as_quantised(const Expr& value, const Program& program) {
  const auto is_bytes = [&](const Expr& e) {
    const Buffer* buffer = e.op() == Op::Read ? program.find(e.name()) : nullptr;
    return buffer != nullptr && size_of(buffer->dtype) == 1 && buffer->dtype != DType::Bool &&
           e.free_axes().size() == 2;
  };
  Exprs factors = flatten(value, Op::Mul);
  const auto found = std::ranges::find_if(factors, [&](const Expr& e) { return any_node(e, is_bytes); });
  if (found == factors.end()) return std::nullopt;
  const Expr number = found->op() == Op::ToReal ? (*found)[0] : *found;
  factors.erase(found);
  const Expr scale = simplify(product_of(factors, Type::Real));
  const Expr read = collect(number, is_bytes)[0];
  const Expr bytes = Expr::make(Op::Read, Type::Real, read.operands(), read.name(), read.number());

  if (number.same(read)) {
    const Expr along = contiguous_axis(read, program);
    if (!along.defined() || scale.depends_on(along)) return std::nullopt;
    return Quantised{bytes, along, false, scale};
  }
  const Exprs axes = read.operands().back().free_axes();
  if (axes.size() != 1 || !byte_of_nibble(number, axes[0], program).defined()) return std::nullopt;
  const Expr& along = axes[0];
  if (!read.operands().back().same(along / 2)) return std::nullopt;
  const Expr blocked = by_blocks(scale, along);
  if (substitute(blocked, {{along / kNibbleBlock, 0}}).depends_on(along)) return std::nullopt;
  return Quantised{bytes, along, true, blocked};
}

}  // namespace attnc::cuda
