#include "attnc/codegen/cuda/print/launcher.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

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

std::string stride_argument(const std::string& buffer, size_t axis) {
  return fmt::format("args.{}.strides[{}]", c_name(buffer), axis);
}

/// Prints what the host computes: expressions of dimensions, parameters and strides.
class HostPrinter : public CPrinter {
 public:
  explicit HostPrinter(const Program& program) : CPrinter(program.algorithm.real_type()), program_(program) {}

 private:
  Code code(const Expr& e) override {
    for (const Buffer& buffer : program_.buffers) {
      const std::vector<std::string>& names = buffer.stride_names;
      const auto found = e.op() == Op::Symbol ? std::ranges::find(names, e.name()) : names.end();
      if (found != names.end()) return {stride_argument(buffer.name, found - names.begin())};
    }
    return CPrinter::code(e);
  }

  Code load(const Expr& e) override {
    internal_error("the launcher would read '" + e.name() + "' on the host");
  }

  Code function(const Expr& e) override {
    if (e.op() == Op::RoundTo || e.op() == Op::Softplus)
      refuse("a CUDA launcher cannot check a requirement that uses '{}'", to_string(e));
    return call(fmt::format("std::{}", e.op() == Op::Abs ? "fabs" : notation(e.op()).text), e.operands());
  }

  const Program& program_;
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

/// Writes the function `run` of a plan.
class RunWriter {
 public:
  RunWriter(Writer& out, const Program& program) : out_(out), program_(program), printer_(program) {}

  void write(const LaunchPlan& plan) {
    out_.open("int run(const attnc_context& context) const");
    for (const Launch& launch : plan.launches) {
      for (const TensorMap& map : launch.tensor_maps)
        out_.line("TensorMap {} = {{}};", variable_of(map.name, launch));
    }
    if (program_.slab.defined()) out_.line("i64 {} = 0;", printer_.print(program_.slab));
    out_.line("return Launch::run_all(context, {{");
    for (size_t n = 0; n < plan.launches.size(); ++n) {
      const WorkspaceLayout& workspace = plan.workspace;
      std::string extras;
      if (n == workspace.zeroed_before) {
        extras = fmt::format(", {}, {}", c_name(workspace.regions[0].buffer),
                             printer_.print(workspace.zeroed_bytes));
      } else if (const SlabLoop* loop = plan.loop_at(n); loop != nullptr && n == loop->last) {
        extras = fmt::format(", nullptr, 0, {}, &{}, {}", n + 1 - loop->first, printer_.print(program_.slab),
                             printer_.print(loop->slabs));
      }
      list(plan.launches[n], extras);
    }
    out_.open("}}, [&]() -> int");
    for (const Launch& launch : plan.launches) {
      for (const TensorMap& map : launch.tensor_maps) encode(map, launch);
    }
    out_.line("return ATTNC_OK;");
    out_.close(1, ");");
    out_.close();
  }

 private:
  std::string address_of(const std::string& buffer) const {
    return program_.find(buffer)->role == Buffer::Role::Workspace ? c_name(buffer)
                                                                  : "args." + c_name(buffer) + ".data";
  }

  std::string list_of(const Exprs& numbers) {
    std::vector<std::string> texts;
    for (const Expr& e : numbers) texts.push_back(printer_.print(e));
    return fmt::format("{{{}}}", fmt::join(texts, ", "));
  }

  /// The variable that holds a tensor map. A launch's name starts as no user's name does.
  static std::string variable_of(const std::string& map, const Launch& launch) {
    return launch.name + "_" + map;
  }

  void encode(const TensorMap& map, const Launch& launch) {
    const DType dtype = program_.find(map.buffer)->dtype;
    out_.line("if (const int status = encode_map({}, {}, {}, {}, {}, {}, {{{}}}, {})) return status;",
              variable_of(map.name, launch), tensor_map_type(dtype), address_of(map.buffer),
              printer_.print(byte_origin(map, dtype)), list_of(map.extents),
              list_of(byte_strides(map, dtype)), fmt::join(map.box, ", "), tensor_map_swizzle(map));
  }

  void list(const Launch& launch, const std::string& extras) {
    std::vector<std::string> addresses;
    for (const Parameter& parameter : launch.parameters)
      addresses.push_back("&" + variable_of(parameter, launch));
    out_.line("  {{(const void*)attnc_generated::{}, {}, {}, {}, {},", launch.name,
              printer_.print(launch.blocks), launch.threads, launch.shared_bytes, launch.overlaps);
    out_.line("    {{{}}}{}}},", fmt::join(addresses, ", "), extras);
  }

  std::string variable_of(const Parameter& parameter, const Launch& launch) const {
    switch (parameter.kind) {
      case Parameter::Kind::Address: return address_of(parameter.name);
      case Parameter::Kind::Stride: return stride_argument(parameter.name, parameter.axis);
      case Parameter::Kind::Integer:
      case Parameter::Kind::Real: return c_name(parameter.name);
      case Parameter::Kind::TensorMap: return variable_of(parameter.name, launch);
      case Parameter::Kind::Status: break;
    }
    return "context.status";
  }

  Writer& out_;
  const Program& program_;
  HostPrinter printer_;
};

std::string plan_text(const std::string& name, const LaunchPlan& plan, const Program& program) {
  HostPrinter printer(program);
  Writer out;
  out.open("struct {} : Arguments", name);
  emit_plan_members(out, plan, program);
  out.gap();
  open_layout(out, printer, plan, program);
  out.line("return {};", printer.print(plan.workspace.bytes));
  out.close();
  out.gap();
  RunWriter(out, program).write(plan);
  out.close(1, ";");
  return out.text();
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
  NameSet mapped;
  Writer host;
  emit_arguments(host, name, program);
  const std::string kernels =
      emit_dispatch(host, name, cases, [&](const std::string& plan, const Program& one) {
        // Kernels' symbols are global, and no user's name starts like this.
        const DeviceCode code = emit_kernels(one, arch, fmt::format("attnc_{}_{}_", name, plan));
        for (const Launch& launch : code.plan.launches) {
          for (const TensorMap& map : launch.tensor_maps) mapped.insert(map.buffer);
        }
        return PlanText{plan_text(plan, code.plan, one), code.kernels};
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
      "if (status > ATTNC_CUDA_ERROR) return cudaGetErrorName(cudaError_t(status - ATTNC_CUDA_ERROR));",
      mapped);
  return out.text();
}

std::string nvcc_flag(const Arch& arch) {
  const std::string number = arch.name.substr(arch.name.find('_') + 1);
  return fmt::format("-gencode=arch=compute_{0},code=sm_{0}", number);
}

}  // namespace attnc::cuda
