#include "attnc/runtime/cuda/module.h"

#include <algorithm>

#include "attnc/runtime/kernel_cache.h"

namespace attnc::cuda {
namespace {

/// The cubin loads at once. A driver that refuses it, as for another GPU, may still compile the PTX.
Handle load(const Binary& binary) {
  Handle module = nullptr;
  std::string refusals;
  for (const auto& [kind, image] : {std::pair("cubin", &binary.cubin), std::pair("PTX", &binary.ptx)}) {
    if (image->empty()) continue;
    const int result = driver().module_load_data.unchecked(&module, image->c_str());
    if (result == 0) return module;
    refusals += fmt::format("\n  for the {}: {}", kind, describe_result(result));
  }
  throw Error(fmt::format("{} failed{}", driver().module_load_data.name(), refusals));
}

}  // namespace

Handle Module::loaded_in(const ContextScope& context) const {
  const uint64_t id = context.id();
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(loaded_, id, &Loaded::context);
  return found != loaded_.end() ? found->module : loaded_.emplace_back(Loaded{id, load(binary_)}).module;
}

Handle Module::function(const ContextScope& context, const std::string& name, int64_t shared_bytes) const {
  Handle function = nullptr;
  driver().module_get_function(&function, loaded_in(context), name.c_str());
  driver().func_set_attribute(function, kDynamicSharedBytesAttribute, static_cast<int>(shared_bytes));
  return function;
}

std::shared_ptr<const Module> load_source(const std::string& source, const Arch& arch) {
  return default_kernel_cache().get<Module>(recipe_for(source, arch), compile);
}

}  // namespace attnc::cuda
