#include "attnc/runtime/cpu/jit.h"

#include "attnc/runtime/cpu/compiler.h"
#include "attnc/runtime/kernel_cache.h"

namespace attnc::cpu {

std::shared_ptr<const Module> load_source(const std::string& source) {
  return default_kernel_cache().get<Module>(recipe_for(source, host_cpu()), compile);
}

}  // namespace attnc::cpu
