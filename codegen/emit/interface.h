#pragma once

#include "attnc/codegen/tile/ir.h"

/// A kernel as its C callers see it, whatever the target.
namespace attnc {

/// The caller's tensors, in the order of the arguments: inputs, then outputs.
std::vector<const Buffer*> argument_buffers(const Program& program);

/// The C name of a type's code, as in "ATTNC_F32".
std::string dtype_code(DType dtype);

/// Refuses a name that cannot prefix a kernel's C functions.
void check_kernel_name(const std::string& name);

/// The ABI and the argument struct `NAME_args`, as the header and the source both have them. They need the
/// types of <stddef.h> and <stdint.h>.
std::string c_declarations(const std::string& name, const Program& program);

/// A documented C header for the kernel `name`. `usage` has lines on where it runs and how to build it.
std::string c_header(const std::string& name, const Program& program, const std::vector<std::string>& usage);

/// What a tensor must be, as in "f32[batch, 8, q_len, 64], with stride 1 on axis 3".
std::string describe(const Buffer& buffer);

}  // namespace attnc
