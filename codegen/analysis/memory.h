#pragma once

#include "attnc/codegen/tile/ir.h"

/// Where elements lie: which axis of a read is contiguous, and its flat offset.
namespace attnc {

inline bool is_read(const Expr& e) { return e.op() == Op::Read; }

/// Whether moving along `axis` changes the address that `read` touches, or whether it is touched.
bool varies_along(const Expr& read, const Expr& axis, const Program& program);

/// The free axis along which a tile or tensor read steps by one element, unconditionally. Undefined if there
/// is none. With `may_run_out`, the steps may leave the tensor's range.
Expr contiguous_axis(const Expr& read, const Program& program, bool may_run_out = false);

/// Whether an input is shaped as a bias or a mask is, with rows whose length each call sets. Such rows move
/// in chunks where a call's length allows it.
bool may_span_scores(const InputDecl& input);

/// Turns each Read of a tensor into a Load at a flat offset.
Expr flatten_reads(const Expr& root, const Program& program);
/// The same throughout a kernel.
void flatten_accesses(TileKernel& kernel, const Program& program);

/// The C++ type of an element, in code whose reals are of type `real`.
std::string_view element_type(DType dtype, DType real);

}  // namespace attnc
