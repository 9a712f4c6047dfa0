#pragma once

#include <mutex>

#include "attnc/runtime/cuda/compiler.h"
#include "attnc/runtime/cuda/context.h"

namespace attnc::cuda {

/// Compiled kernels, which are loaded into each context that asks for one, and stay as long as it does.
class Module {
 public:
  /// Takes what compile() returns. It needs no driver.
  explicit Module(std::string_view bytes) : binary_(bytes) {}

  const Binary& binary() const { return binary_; }
  /// The kernel `name`, cleared to use this much dynamic shared memory.
  Handle function(const ContextScope& context, const std::string& name, int64_t shared_bytes) const;

 private:
  struct Loaded {
    uint64_t context;
    Handle module;
  };

  Handle loaded_in(const ContextScope& context) const;

  Binary binary_;
  mutable std::mutex mutex_;
  mutable std::vector<Loaded> loaded_;
};

/// Turns header-free CUDA C++ into a module, compiling only what the kernel cache lacks.
std::shared_ptr<const Module> load_source(const std::string& source, const Arch& arch);

}  // namespace attnc::cuda
