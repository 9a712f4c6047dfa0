#include "attnc/codegen/emit/checks.h"

#include "attnc/codegen/algorithm/bind.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/emit/interface.h"
#include "attnc/dsl/ops.h"

namespace attnc {

std::vector<Requirement> requirements_of(const Algorithm& algorithm) {
  std::vector<Requirement> all;
  for (const ParamDecl& param : algorithm.params) {
    if (param.type != Type::Real) continue;
    const Expr value = symbol(param.name, Type::Real);
    all.push_back({-kInfinity < value && value < kInfinity,
                   fmt::format("'{}' must be finite in {}", param.name, to_string(algorithm.real_type()))});
  }
  all.insert(all.end(), algorithm.requirements.begin(), algorithm.requirements.end());
  return all;
}

std::string explain_bad_values(const InputDecl& input) {
  return fmt::format("the values of '{}' must be {}", input.name, to_string(input.domain));
}

void emit_scalars(Writer& out, CPrinter& printer, const Program& program) {
  const Algorithm& algorithm = program.algorithm;
  for (const DimSource& source : find_dim_sources(algorithm)) {
    std::string value = fmt::format("args.{}.shape[{}]", c_name(source.input), source.axis);
    if (!source.rest.is(0))
      value += source.rest.is_const() && source.rest.number() > 0
                   ? " - " + printer.print(source.rest)
                   : fmt::format(" - ({})", printer.print(source.rest));
    out.line("const i64 {} = {};", c_name(source.dim),
             source.factor == 1 ? value : fmt::format("({}) / {}", value, source.factor));
  }
  for (const ParamDecl& param : algorithm.params) {
    if (param.type == Type::Real) out.line("const real {0} = real(args.{0});", c_name(param.name));
    if (param.type == Type::Int)
      out.line("const i64 {0} = max(min(args.{0}, 1ll << 53), -(1ll << 53));", c_name(param.name));
  }
}

void emit_shape_checks(Writer& out, CPrinter& printer, const Program& program) {
  const Algorithm& algorithm = program.algorithm;
  out.open("__attribute__((noinline)) int check_shapes() const");
  int place = 0;
  for (const Buffer* buffer : argument_buffers(program)) {
    for (const DimSource& source : find_dim_sources(algorithm)) {
      if (source.input == buffer->name)
        out.line("if (!is_extent({})) return ATTNC_BAD_TENSOR + {};", c_name(source.dim), place);
    }
    const char general = buffer->role == Buffer::Role::Input ? '*' : '+';
    std::string steps;
    for (const Stride stride : buffer->strides)
      steps += stride == Stride::General ? general : stride == Stride::Unit ? '1' : '0';
    const auto bytes = static_cast<int64_t>(size_of(buffer->dtype));
    std::string extents;
    for (const Expr& extent : buffer->shape) extents += (extents.empty() ? "" : ", ") + printer.print(extent);
    out.line("if (!matches(args.{}, {}, {}, {}, \"{}\", {{{{{}}}}})) return ATTNC_BAD_TENSOR + {};",
             c_name(buffer->name), dtype_code(buffer->dtype), bytes, buffer->is_aligned ? kChunkBytes : bytes,
             steps, extents, place++);
  }
  int number = 0;
  for (const Requirement& requirement : requirements_of(algorithm)) {
    out.line("if ({}) return ATTNC_BAD_OPTION + {};", printer.print(!requirement.condition), number++);
  }
  out.line("return ATTNC_OK;");
  out.close();
}

void emit_null_checks(Writer& out, CPrinter& printer, const Program& program) {
  int place = 0;
  for (const Buffer* buffer : argument_buffers(program)) {
    Expr has_elements = true;
    for (const Expr& extent : buffer->shape) has_elements = has_elements && extent > 0;
    has_elements = simplify(has_elements);
    out.line("if (args.{}.data == nullptr{}) return ATTNC_BAD_TENSOR + {};", c_name(buffer->name),
             has_elements.is(true) ? "" : " && " + printer.print(has_elements), place);
    if (const FuncDecl* func = program.algorithm.find_func(buffer->name); func != nullptr && func->in_place) {
      out.line("if (args.{}.data != args.{}.data) return ATTNC_BAD_TENSOR + {};", c_name(func->name),
               c_name(func->overwrites), place);
    }
    ++place;
  }
}

void emit_error_function(Writer& out, const std::string& name, const Program& program, std::string_view first,
                         const NameSet& mapped) {
  const auto explain = [&](std::string_view status, std::string_view text) {
    out.line("case {}: return {};", status, c_string(text));
  };
  out.open("extern \"C\" const char* {}_error(int status)", name);
  if (!first.empty()) out.line("{}", first);
  out.open("switch (status)");
  explain("ATTNC_OK", "done");
  explain("ATTNC_BAD_CONTEXT",
          "'args' is null, or the context's 'threads' or 'splits' is not from 0 to 65536");
  explain("ATTNC_SMALL_WORKSPACE", "the workspace is too small");
  explain("ATTNC_OUT_OF_MEMORY", "there is no memory for a workspace");
  explain("ATTNC_UNSUPPORTED_CPU", "this processor lacks the kernel's instruction set");
  explain("ATTNC_UNSUPPORTED_GPU", "the kernel has no code for the current GPU, or needs more shared memory");
  int place = 0;
  for (const Buffer* buffer : argument_buffers(program)) {
    const InputDecl* input = program.algorithm.find_input(buffer->name);
    const FuncDecl* output = program.algorithm.find_func(buffer->name);
    const std::string address = output != nullptr && output->in_place
                                    ? fmt::format("the address of '{}'", output->overwrites)
                                    : "an aligned address that is not null";
    explain(fmt::format("ATTNC_BAD_TENSOR + {}", place),
            fmt::format("'{}' must be {}, {}{}at {}", buffer->name, describe(*buffer),
                        mapped.contains(buffer->name) ? fmt::format("with {}, ", kMapLimits) : "",
                        input != nullptr ? "" : "with no stride of 0, ", address));
    if (input != nullptr && input->domain.kind != Domain::Kind::Any) {
      explain(fmt::format("ATTNC_BAD_VALUES + {}", place), explain_bad_values(*input));
    }
    ++place;
  }
  int number = 0;
  for (const Requirement& requirement : requirements_of(program.algorithm)) {
    explain(fmt::format("ATTNC_BAD_OPTION + {}", number++), requirement.message);
  }
  out.line("default: return \"not a status of this kernel\";");
  out.close(2);
}

}  // namespace attnc
