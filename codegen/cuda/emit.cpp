#include "attnc/codegen/cuda/emit.h"

#include "attnc/codegen/compile.h"
#include "attnc/codegen/cuda/prelude/prelude.h"
#include "attnc/codegen/cuda/print/kernel.h"
#include "attnc/codegen/emit/c_printer.h"

namespace attnc::cuda {

DeviceCode emit_kernels(const Program& program, const Arch& arch, const std::string& prefix) {
  Writer out;
  std::vector<Launch> launches;
  for (const TileKernel& kernel : program.kernels) {
    const BlockKernel prepared = prepare(kernel, program, arch);
    if (!prepared.blocks.is(0))
      launches.push_back(emit_kernel(out, prefix + c_name(kernel.name), prepared, program));
  }
  if (std::optional<Launch> check = emit_index_check(out, prefix + "check_indices", program))
    launches.push_back(std::move(*check));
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
