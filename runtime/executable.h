#pragma once

#include "attnc/codegen/abi.h"
#include "attnc/dsl/scalar.h"
#include "attnc/runtime/kernel.h"

#pragma GCC visibility push(default)

namespace attnc {

/// One call's numbers, as kernels take them.
struct PackedCall {
  /// The run-time dimensions.
  Symbols dims;
  /// The argument struct of codegen/abi.h: the tensors, then the parameters.
  std::vector<int64_t> words;
};

/// A program that has been compiled for some target, with its split count. Any thread may call it.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Does whatever the first run on `device` would otherwise have to do.
  virtual void load(Device device) const = 0;
  /// Gives 0 for arguments that run() would refuse for their shapes or parameters.
  virtual size_t workspace_size(const PackedCall& packed, const Settings& settings,
                                const Call& call = {}) const = 0;
  /// Gives a status of codegen/abi.h. It reads all of `call` but the outputs and the options.
  virtual int run(const PackedCall& packed, const Settings& settings, Device device,
                  const Call& call) const = 0;
  virtual std::string explain(int status) const = 0;
};

}  // namespace attnc

#pragma GCC visibility pop
