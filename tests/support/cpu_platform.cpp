#include "attnc/runtime/target.h"
#include "support/platform.h"

namespace attnc::testing {

std::string native_target() { return "cpu"; }

std::vector<std::string> runnable_targets() {
  std::vector<std::string> targets;
  for (const cpu::Isa& isa : cpu::all_isas()) {
    if (runs_here(isa)) targets.push_back("cpu:" + isa.name);
  }
  return targets;
}

Settings fitted(Settings settings, const Problem& /*problem*/) { return settings; }

Tensors run_on_garbage(const Kernel& kernel, const Tensors& inputs, Call call) {
  std::vector<std::byte> workspace(kernel.workspace_size(inputs, call), std::byte{0xff});
  call.workspace = workspace;
  return kernel(inputs, call);
}

}  // namespace attnc::testing
