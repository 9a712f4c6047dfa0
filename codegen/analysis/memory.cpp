#include "attnc/codegen/analysis/memory.h"

#include "attnc/codegen/algorithm/passes.h"
#include "attnc/codegen/analysis/linear.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"
#include "attnc/dsl/rewrite.h"

namespace attnc {
namespace {

Stride stride_class(const Expr& read, size_t axis, const Program& program) {
  const Buffer* buffer = program.find(read.name());
  if (buffer != nullptr && !buffer->strides.empty()) return buffer->strides[axis];
  return usual_stride(axis, read.operands().size());
}

bool moves(const Expr& read, size_t n, const Expr& axis, const Program& program) {
  return read[n].depends_on(axis) && (stride_class(read, n, program) != Stride::Zero || is_guarded(read, n));
}

Expr stride_of(const Buffer& buffer, size_t axis) {
  if (buffer.role != Buffer::Role::Workspace) {
    if (buffer.strides[axis] == Stride::General && !buffer.shape[axis].is(1))
      return symbol(buffer.stride_names[axis]);
    return buffer.strides[axis] == Stride::Unit ? 1 : 0;
  }
  Exprs inner(buffer.shape.begin() + static_cast<ptrdiff_t>(axis) + 1, buffer.shape.end());
  // An empty buffer is never touched, but its accesses must keep their axes.
  std::erase_if(inner, [](const Expr& extent) { return extent.is(0); });
  return product_of(inner, Type::Int);
}

Expr flatten_read(const Expr& read, const Buffer& buffer) {
  Expr offset = 0;
  Expr guard = true;
  for (size_t n = 0; n < buffer.shape.size(); ++n) {
    if (is_guarded(read, n)) guard = guard && 0 <= read[n] && read[n] < buffer.shape[n];
    offset = offset + read[n] * stride_of(buffer, n);
  }
  return Expr::make(Op::Load, read.type(), {simplify(offset), simplify(guard)}, read.name());
}

}  // namespace

bool varies_along(const Expr& read, const Expr& axis, const Program& program) {
  for (size_t n = 0; n < read.operands().size(); ++n) {
    if (moves(read, n, axis, program)) return true;
  }
  return false;
}

Expr contiguous_axis(const Expr& read, const Program& program, bool may_run_out) {
  for (const Expr& axis : read.free_axes()) {
    std::vector<size_t> moved;
    for (size_t n = 0; n < read.operands().size(); ++n) {
      if (moves(read, n, axis, program)) moved.push_back(n);
    }
    if (moved.size() != 1 || (is_guarded(read, moved[0]) && !may_run_out)) continue;
    if (stride_class(read, moved[0], program) == Stride::Unit && slope(read[moved[0]], axis) == 1)
      return axis;
  }
  return {};
}

bool may_span_scores(const InputDecl& input) {
  const Exprs& shape = input.shape;
  return !shape.empty() && !shape.back().is_const() &&
         (is_float(input.dtype) || input.dtype == DType::Bool) &&
         (input.broadcast || (shape.size() > 1 && !shape.end()[-2].is_const()));
}

Expr flatten_reads(const Expr& root, const Program& program) {
  return rewrite(root, {}, [&](const Expr& e) {
    const Buffer* buffer = e.op() == Op::Read ? program.find(e.name()) : nullptr;
    return buffer != nullptr ? flatten_read(e, *buffer) : Expr();
  });
}

void flatten_accesses(TileKernel& kernel, const Program& program) {
  for (GridAxis& axis : kernel.grid) axis.extent = flatten_reads(axis.extent, program);
  rewrite_all(kernel.body, [&](const Expr& e) { return flatten_reads(e, program); });
}

std::string_view element_type(DType dtype, DType real) {
  if (dtype == real) return "real";
  switch (dtype) {
    case DType::F32: return "float";
    case DType::I32: return "int";
    case DType::Bool: return "u8";
    default: return to_string(dtype);
  }
}

}  // namespace attnc
