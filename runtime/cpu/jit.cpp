#include "attnc/runtime/cpu/jit.h"

#include "attnc/runtime/cpu/compiler.h"

namespace attnc::cpu {

std::shared_ptr<const Module> load_source(const std::string& source) {
  return std::make_shared<const Module>(compile(recipe_for(source, host_cpu())));
}

}  // namespace attnc::cpu
