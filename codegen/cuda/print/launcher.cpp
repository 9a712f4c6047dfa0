#include "attnc/codegen/cuda/print/launcher.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "attnc/codegen/cuda/emit.h"
#include "attnc/codegen/emit/checks.h"
#include "attnc/codegen/emit/host_prelude.h"
#include "attnc/codegen/emit/interface.h"
#include "attnc/dsl/error.h"

namespace attnc::cuda {
namespace {

constexpr std::string_view kLauncherFiles[] = {
#include "launches.text"
};

/// Prints what the host computes: expressions of dimensions and parameters.
class HostPrinter : public CPrinter {
 public:
  explicit HostPrinter(const Program& program) : CPrinter(program.algorithm.real_type()) {}

 private:
  Code load(const Expr& e) override {
    internal_error("the launcher would read '" + e.name() + "' on the host");
  }

  Code function(const Expr& e) override {
    if (e.op() == Op::RoundTo || e.op() == Op::Softplus)
      refuse("a CUDA launcher cannot check a requirement that uses '{}'", to_string(e));
    return call(fmt::format("std::{}", e.op() == Op::Abs ? "fabs" : notation(e.op()).text), e.operands());
  }
};

void emit_arguments(Writer& out, const std::string& name, const Program& program) {
  HostPrinter printer(program);
  out.open("struct Arguments");
  out.line("const {}_args& args;", name);
  emit_scalars(out, printer, program);
  out.gap();
  emit_shape_checks(out, printer, program);
  out.gap();
  out.line("// The kernels themselves check offsets, lengths and indices.");
  out.open("int check_values() const");
  emit_null_checks(out, printer, program);
  out.line("return ATTNC_OK;");
  out.close(2, ";");
}

/// The variable that holds a parameter, inside a plan.
std::string variable_of(const Parameter& parameter, const Program& program) {
  std::string name = c_name(parameter.name);
  switch (parameter.kind) {
    case Parameter::Kind::Address:
      return program.find(parameter.name)->role == Buffer::Role::Workspace ? name : "args." + name + ".data";
    case Parameter::Kind::Stride: return fmt::format("args.{}.strides[{}]", name, parameter.axis);
    case Parameter::Kind::Integer:
    case Parameter::Kind::Real: return name;
    case Parameter::Kind::Status: break;
  }
  return "context.status";
}

void emit_launch(Writer& out, const Launch& launch, const Program& program) {
  std::vector<std::string> addresses;
  addresses.reserve(launch.parameters.size());
  for (const Parameter& parameter : launch.parameters)
    addresses.push_back("&" + variable_of(parameter, program));
  out.line("  {{(const void*)attnc_generated::{}, {}, {}, {},", launch.name,
           HostPrinter(program).print(launch.blocks), launch.threads, launch.shared_bytes);
  out.line("    {{{}}}}},", fmt::join(addresses, ", "));
}

void emit_plan(Writer& out, const std::string& plan, const Program& program,
               const std::vector<Launch>& launches) {
  HostPrinter printer(program);
  out.open("struct {} : Arguments", plan);
  emit_plan_members(out, program);
  out.gap();
  out.open("void lay_out([[maybe_unused]] Workspace& workspace, const attnc_context&)");
  emit_workspace_buffers(out, printer, program);
  out.close();
  out.gap();
  out.open("int run(const attnc_context& context) const");
  out.line("return Launch::run_all(context, {{");
  for (const Launch& launch : launches) emit_launch(out, launch, program);
  out.line("}});");
  out.close(2, ";");
}

/// The host's code, in a namespace apart from the device's helpers of the same names.
std::string host_source(const std::string& code, DType real) {
  return fmt::format(
      "namespace attnc_launcher {{\nnamespace {{\n\ntypedef int64_t i64;\ntypedef {} real;\n\n{}{}\n"
      "}}  // namespace\n}}  // namespace attnc_launcher\n\nusing attnc_launcher::dispatch;\n\n",
      real == DType::F64 ? "double" : "float", used_pieces(code, host_pieces(kLauncherFiles, {})), code);
}

}  // namespace

std::string emit_with_launcher(const std::string& name, const std::vector<Case>& cases, const Arch& arch) {
  const Program& program = cases[0].program;
  std::string kernels;
  Writer host;
  emit_arguments(host, name, program);
  emit_dispatch(host, name, cases, [&](const std::string& plan, const Program& one) {
    // Kernels' symbols are global, and no user's name starts like this.
    const DeviceCode code = emit_kernels(one, arch, fmt::format("attnc_{}_{}_", name, plan));
    kernels += (kernels.empty() ? "" : "\n") + code.kernels;
    emit_plan(host, plan, one, code.launches);
  });

  Writer out;
  out.verbatim(device_source(kernels, program.algorithm, arch));
  out.gap();
  out.verbatim(
      "// The rest runs on the host, which has a kInfinity of its own.\n#undef kInfinity\n\n#include "
      "<cuda_runtime.h>\n#include <stddef.h>\n#include "
      "<stdint.h>\n\n"
      "#include <cmath>\n#include <initializer_list>\n\n");
  out.verbatim(c_declarations(name, program));
  out.gap();
  out.verbatim(host_source(host.text(), program.algorithm.real_type()));
  emit_entry_points(out, name);
  out.gap();
  emit_error_function(
      out, name, program,
      "if (status > ATTNC_CUDA_ERROR) return cudaGetErrorName(cudaError_t(status - ATTNC_CUDA_ERROR));");
  return out.text();
}

std::string nvcc_flag(const Arch& arch) {
  const std::string number = arch.name.substr(arch.name.find('_') + 1);
  return fmt::format("-gencode=arch=compute_{0},code=sm_{0}", number);
}

}  // namespace attnc::cuda
