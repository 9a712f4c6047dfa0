#include "support/platform.h"

#include <gtest/gtest.h>

#include "attnc/runtime/call/layout.h"
#include "attnc/runtime/cuda/nvrtc.h"
#include "attnc/runtime/planner.h"
#include "cuda/device.h"

namespace attnc::testing {
namespace {

/// A copy on the GPU of all the memory that a view spans, so that what is in its gaps goes there and back.
class Mirror {
 public:
  explicit Mirror(const Tensor& view) : view_(view), span_(span_of(view)), copy_(cuda::upload(span_, kGpu)) {}

  Tensor on_device() const {
    const ptrdiff_t offset = static_cast<std::byte*>(view_.data()) - static_cast<std::byte*>(span_.data());
    return {view_.dtype(),
            view_.shape(),
            static_cast<std::byte*>(copy_.data()) + offset,
            view_.strides(),
            std::make_shared<Tensor>(copy_),
            kGpu};
  }

  Tensor bring_back() const {
    copy_elements(cuda::download(copy_), span_);
    return view_;
  }

 private:
  static Tensor span_of(const Tensor& view) {
    const Footprint footprint = Footprint::of(view);
    const size_t before = footprint.bytes() == 0 ? 0 : cuda::address_of(view.data()) - footprint.begin;
    return {
        DType::I8, {static_cast<int64_t>(footprint.bytes())}, static_cast<std::byte*>(view.data()) - before};
  }

  Tensor view_;
  Tensor span_;
  Tensor copy_;
};

/// Code for an older GPU runs as PTX, which a driver can compile only if it is no older than NVRTC.
bool driver_takes_ptx() {
  int version = 0;
  test_driver().get_version(&version);
  const auto [major, minor] = cuda::nvrtc().version();
  return version >= 1000 * major + 10 * minor;
}

}  // namespace

std::string native_target() { return "cuda"; }

std::vector<std::string> runnable_targets() {
  const cuda::Arch own = *resolve_target("cuda").arch();
  std::vector<std::string> targets = {"cuda"};
  for (const char* name : {"sm_90", "sm_80", "sm_75"}) {
    const cuda::Arch& arch = cuda::find_arch(name);
    const bool loads =
        arch.capability == own.capability || (arch.capability < own.capability && driver_takes_ptx());
    if (arch.name != own.name && loads && arch.shared_bytes <= own.shared_bytes)
      targets.push_back("cuda:" + arch.name);
  }
  return targets;
}

Settings fitted(Settings settings, const Problem& problem) {
  try {
    const Planner planner(problem, settings);
    planner.source(planner.plan());
  } catch (const UserError& error) {
    fmt::print("  going on with the estimated tiles: {}\n", error.what());
    const Schedule pins = settings.schedule;
    settings.schedule = {.lanes = pins.lanes,
                         .splits = pins.splits,
                         .split_length = pins.split_length,
                         .batch_invariant = pins.batch_invariant,
                         .softmax = pins.softmax};
  }
  return settings;
}

Tensors run_on_garbage(const Kernel& kernel, const Tensors& inputs, Call call) {
  Tensors copies;
  for (const auto& [name, tensor] : inputs) copies.emplace(name, Mirror(tensor).on_device());
  Call there{.options = call.options};
  std::map<std::string, Mirror> mirrors;
  for (const auto& [name, tensor] : call.outputs)
    there.outputs.emplace(name, mirrors.emplace(name, tensor).first->second.on_device());
  const Workspace workspace(kernel.workspace_size(copies, there));
  const cuda::StatusWord word(kGpu);
  there.workspace = workspace.span();
  there.status = word.address();

  Tensors outputs = kernel(copies, there);
  if (const int32_t status = word.take()) {
    // The host's check must find the same fault, and it throws.
    kernel(inputs, call);
    ADD_FAILURE() << "only the GPU says that " << kernel.explain(status, copies, there);
  }
  for (auto& [name, tensor] : outputs)
    tensor = mirrors.contains(name) ? mirrors.at(name).bring_back() : cuda::download(tensor);
  return outputs;
}

}  // namespace attnc::testing
