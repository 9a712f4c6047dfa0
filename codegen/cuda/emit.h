#pragma once

#include "attnc/codegen/cuda/arch.h"
#include "attnc/codegen/tile/ir.h"

namespace attnc::cuda {

/// One argument of a kernel.
struct Parameter {
  enum class Kind : uint8_t {
    Address,  ///< a pointer to the buffer `name`; those in the workspace need 16-byte alignment
    Stride,   ///< an int64_t: the stride of the buffer `name` on `axis`
    Integer,  ///< an int64_t: the dimension, parameter or split count `name`
    Real,     ///< the parameter `name`, in the algorithm's real type
    Status,   ///< attnc_context::status
  };

  Kind kind;
  std::string name;
  size_t axis = 0;
};

/// How to start one kernel.
struct Launch {
  /// Its unmangled symbol.
  std::string name;
  /// The size of its one-axis grid, from dimensions, parameters and the split count, never from what a tensor
  /// holds. With 0 or less, the launch is left out.
  Expr blocks;
  int threads;
  /// Dynamic shared memory.
  int64_t shared_bytes;
  std::vector<Parameter> parameters;
};

/// The `__global__` functions of one program, and their launches, which go in order on one stream.
struct DeviceCode {
  std::string kernels;
  std::vector<Launch> launches;
};

/// Each kernel's name starts with `prefix`. Refuses tiles that outgrow a block.
DeviceCode emit_kernels(const Program& program, const Arch& arch, const std::string& prefix = "");

/// A whole source file, which includes nothing: `kernels` inside the namespace attnc_generated, after the
/// types and helpers that they use. They may be those of several programs with one signature.
std::string device_source(const std::string& kernels, const Algorithm& algorithm, const Arch& arch);

}  // namespace attnc::cuda
