#include "attnc/codegen/cuda/emit.h"

#include <algorithm>

#include "attnc/codegen/compile.h"
#include "attnc/codegen/cuda/passes/passes.h"
#include "attnc/codegen/cuda/prelude/prelude.h"
#include "attnc/codegen/cuda/print/chore_blocks.h"
#include "attnc/codegen/cuda/print/kernel.h"
#include "attnc/codegen/emit/c_printer.h"

namespace attnc::cuda {
namespace {

constexpr int64_t kChoreWarps = 16;

}  // namespace

DeviceCode emit_kernels(Program program, const Arch& arch, const std::string& prefix) {
  // A kernel that starts early reads these after another has written them, so they cannot count as constant.
  for (const TileKernel& kernel : program.kernels) {
    const NameSet handed = handed_over(kernel, program, arch);
    for (Buffer& buffer : program.buffers)
      buffer.may_alias = buffer.may_alias || handed.contains(buffer.name);
  }
  const Chores chores = chores_of(program);
  Writer out;
  std::vector<Launch> launches;
  const auto emit = [&](const BlockKernel& kernel, bool does_chores) {
    const auto guests = does_chores ? std::optional(print_chores(chores, kernel, program)) : std::nullopt;
    if (guests || !kernel.blocks.is(0))
      launches.push_back(emit_kernel(out, prefix + c_name(kernel.name), kernel, program, guests));
  };
  for (const TileKernel& kernel : program.kernels) {
    if (std::ranges::count(chores.paddings, &kernel) == 0)
      emit(prepare(kernel, program, arch), chores.is_host(kernel));
  }
  if (chores.has_checks() && chores.host == nullptr) {
    BlockKernel idle =
        block_of({.name = "check_indices", .warps = kChoreWarps, .names = program.names}, arch);
    idle.blocks = 0;
    emit(idle, true);
  }
  return {out.text(), plan_launches(program, std::move(launches))};
}

std::string device_source(const std::string& kernels, const Algorithm& algorithm, const Arch& arch) {
  return fmt::format(
      "// The attnc spec '{}', for {}. Generated code: do not edit.\n\n"
      "#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used, used_before_set\n\n"
      "namespace attnc_generated {{\n\n{}{}\n}}  // namespace attnc_generated\n",
      algorithm.name, arch.name, prelude_for(kernels, algorithm, arch), kernels);
}

}  // namespace attnc::cuda
