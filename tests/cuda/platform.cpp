#include "support/platform.h"

#include <gtest/gtest.h>

#include "attnc/dsl/error.h"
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
  cuda::driver().get_version(&version);
  const auto [major, minor] = cuda::nvrtc().version();
  return version >= 1000 * major + 10 * minor;
}

/// Changes one pinned choice so that a block needs less memory or fewer registers. False if none is left.
bool ask_for_less(Schedule& pins) {
  std::optional<int64_t>* largest =
      std::ranges::max({&pins.tile_rows, &pins.tile_stream, &pins.tile_columns, &pins.few_stream}, {},
                       [](const std::optional<int64_t>* size) { return size->value_or(0); });
  const auto halve_above = [&](int64_t least) { return *largest > least && (**largest /= 2) > 0; };
  if (halve_above(16)) return true;
  for (std::optional<int64_t>* warps : {&pins.warps, &pins.few_warps}) {
    if (warps->value_or(8) < 8) return (**warps *= 2) > 0;
  }
  if (pins.stages > 1) return --*pins.stages > 0;
  return halve_above(1);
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
    return settings;
  } catch (const UserError& error) {
    if (!std::string_view(error.what()).starts_with("the tiles of") || !ask_for_less(settings.schedule))
      throw;
    fmt::print("  going on with '{}': {}\n", to_string(settings.schedule), error.what());
    return fitted(settings, problem);
  }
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
