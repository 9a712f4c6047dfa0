#include "attnc/codegen/emit/interface.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "attnc/codegen/emit/c_printer.h"
#include "attnc/codegen/emit/writer.h"
#include "attnc/dsl/error.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

constexpr std::string_view kAbi =
#include "abi.text"
    ;

/// The ABI header, less its includes and what it says to the linter.
std::string abi_text() {
  std::string text;
  std::istringstream lines{std::string(kAbi)};
  for (std::string line; std::getline(lines, line);) {
    const bool repeats_gap = line.empty() && text.ends_with("\n\n");
    if (!line.starts_with("#include") && line.find("NOLINT") == std::string::npos && !repeats_gap)
      text += line + "\n";
  }
  return text;
}

void emit_summary(Writer& out, const std::string& name, const Algorithm& algorithm,
                  const std::vector<std::string>& usage) {
  out.line("/* {}: the attnc spec '{}', compiled ahead of time. Generated code: do not edit.", name,
           algorithm.name);
  out.line(" *");
  for (const std::string& sentence : usage) out.verbatim(" * " + sentence + "\n");
  for (const auto& [option, value] : algorithm.options) {
    if (std::ranges::find(algorithm.params, option, &ParamDecl::name) != algorithm.params.end()) continue;
    out.line(" * Compiled with {} = {}.", option, c_comment(describe(value)));
  }
  for (const Requirement& requirement : algorithm.requirements)
    out.line(" * Requires: {}.", c_comment(requirement.message));
  out.line(" */");
}

void emit_defaults(Writer& out, const std::string& name, const Program& program) {
  out.line(
      "/* Arguments with each tensor's type and rank, and each parameter's default. The caller adds the "
      "rest. */");
  out.open("static inline {0}_args {0}_defaults(void)", name);
  out.line("{}_args args;", name);
  out.line("memset(&args, 0, sizeof args);");
  for (const Buffer* buffer : argument_buffers(program)) {
    out.line("args.{}.dtype = {};", c_name(buffer->name), dtype_code(buffer->dtype));
    out.line("args.{}.rank = {};", c_name(buffer->name), buffer->shape.size());
  }
  for (const ParamDecl& param : program.algorithm.params)
    out.line("args.{} = {};", c_name(param.name), to_string(param.value));
  out.line("return args;");
  out.close();
}

}  // namespace

std::vector<const Buffer*> argument_buffers(const Program& program) {
  std::vector<const Buffer*> arguments;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role != Buffer::Role::Workspace) arguments.push_back(&buffer);
  }
  return arguments;
}

std::string dtype_code(DType dtype) {
  std::string code = "ATTNC_";
  for (const char c : to_string(dtype)) code += static_cast<char>(std::toupper(c));
  return code;
}

void check_kernel_name(const std::string& name) {
  check_name("a kernel", name);
  std::string lower = name;
  std::ranges::transform(lower, lower.begin(), [](char c) { return static_cast<char>(std::tolower(c)); });
  if (c_name(lower) != lower)
    refuse("'{}' cannot name a kernel, because C or the generated code uses that word", name);
}

std::string describe(const Buffer& buffer) {
  std::string text = fmt::format("{}[{}]", to_string(buffer.dtype), to_string(buffer.shape));
  for (size_t axis = 0; axis < buffer.strides.size(); ++axis) {
    if (buffer.strides[axis] == Stride::General) continue;
    text += fmt::format(", stride {} on axis {}", buffer.strides[axis] == Stride::Unit ? 1 : 0, axis);
  }
  if (buffer.is_aligned) text += fmt::format(", rows aligned to {} bytes", kChunkBytes);
  return text;
}

std::string c_declarations(const std::string& name, const Program& program) {
  Writer out;
  out.verbatim(abi_text());
  out.gap();
  out.line(
      "/* Named dimensions may have any value, if the tensors agree on it. Outputs may not overlap any other "
      "tensor. */");
  out.open("typedef struct {}_args", name);
  for (const Buffer* buffer : argument_buffers(program)) {
    const InputDecl* input = program.algorithm.find_input(buffer->name);
    const std::string domain = input != nullptr ? to_string(input->domain) : "";
    std::string text = describe(*buffer) + (domain.empty() ? "" : "; " + domain);
    if (const FuncDecl* output = program.algorithm.find_func(buffer->name);
        output != nullptr && program.algorithm.find_input(output->overwrites) != nullptr &&
        program.algorithm.find_input(output->overwrites)->dtype == output->dtype)
      text += fmt::format("; but this one {} be the very tensor {}", output->in_place ? "must" : "may",
                          output->overwrites);
    out.verbatim(fmt::format("  attnc_tensor {}; /* {}: {} */\n", c_name(buffer->name),
                             input != nullptr ? "in" : "out", c_comment(text)));
  }
  for (const ParamDecl& param : program.algorithm.params) {
    out.line("{} {};", param.type == Type::Int ? "int64_t" : "double", c_name(param.name));
  }
  out.close(1, fmt::format(" {}_args;", name));
  return out.text();
}

std::string c_header(const std::string& name, const Program& program, const std::vector<std::string>& usage) {
  Writer out;
  emit_summary(out, name, program.algorithm, usage);
  out.verbatim(
      fmt::format("#ifndef ATTNC_KERNEL_{0}\n#define ATTNC_KERNEL_{0}\n\n#include <stddef.h>\n#include "
                  "<stdint.h>\n#include <string.h>\n\n"
                  "#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n",
                  name));
  out.verbatim(c_declarations(name, program));
  out.gap();
  emit_defaults(out, name, program);
  out.gap();
  out.line(
      "/* Checks the arguments, runs the kernel, and returns a status. Any number of threads may call it at "
      "once. */");
  out.line("int {0}(const {0}_args* args, const attnc_context* context);", name);
  out.gap();
  out.line(
      "/* The bytes of workspace for these shapes and this context, or 0 if they are wrong. Addresses may be "
      "null. */");
  out.line("size_t {0}_workspace_size(const {0}_args* args, const attnc_context* context);", name);
  out.gap();
  out.line("/* A status in words, naming the tensor or option at fault. */");
  out.line("const char* {}_error(int status);", name);
  out.verbatim("\n#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
  return out.text();
}

}  // namespace attnc
