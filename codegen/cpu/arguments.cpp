#include "attnc/codegen/cpu/arguments.h"

#include "attnc/codegen/bind.h"
#include "attnc/codegen/cpu/vector_printer.h"
#include "attnc/codegen/interface.h"
#include "attnc/codegen/memory.h"
#include "attnc/codegen/prepare.h"
#include "attnc/codegen/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc::cpu {
namespace {

/// The spec's requirements, after those that hold for every spec.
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

void emit_members(Writer& out, const Program& program) {
  const Algorithm& algorithm = program.algorithm;
  VectorPrinter printer(program, 1);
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
  for (const Buffer* buffer : argument_buffers(program)) {
    out.gap();
    const std::string type = fmt::format("{}{}*", buffer->role == Buffer::Role::Input ? "const " : "",
                                         element_type(buffer->dtype, algorithm.real_type()));
    out.line("{0} const {1} = ({0})args.{1}.data;", type, c_name(buffer->name));
    for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
      if (buffer->strides[axis] != Stride::General || buffer->shape[axis].is(1)) continue;
      out.line("const i64 {} = args.{}.strides[{}];", c_name(buffer->stride_names[axis]),
               c_name(buffer->name), axis);
    }
  }
}

void emit_shape_checks(Writer& out, const Program& program) {
  const Algorithm& algorithm = program.algorithm;
  VectorPrinter printer(program, 1);
  out.open("int check_shapes() const");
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
    std::string extents;
    for (const Expr& extent : buffer->shape) extents += ", " + printer.print(extent);
    out.line("if (!matches<{}>(args.{}, {}, \"{}\"{})) return ATTNC_BAD_TENSOR + {};",
             element_type(buffer->dtype, algorithm.real_type()), c_name(buffer->name),
             dtype_code(buffer->dtype), steps, extents, place++);
  }
  int number = 0;
  for (const Requirement& requirement : requirements_of(algorithm)) {
    out.line("if ({}) return ATTNC_BAD_OPTION + {};", printer.print(!requirement.condition), number++);
  }
  out.line("return ATTNC_OK;");
  out.close();
}

/// These are apart from the shape checks, so that a caller can size a workspace before it has any tensor.
void emit_null_checks(Writer& out, const Program& program) {
  VectorPrinter printer(program, 1);
  int place = 0;
  for (const Buffer* buffer : argument_buffers(program)) {
    Expr has_elements = true;
    for (const Expr& extent : buffer->shape) has_elements = has_elements && extent > 0;
    has_elements = simplify(has_elements);
    out.line("if ({} == nullptr{}) return ATTNC_BAD_TENSOR + {};", c_name(buffer->name),
             has_elements.is(true) ? "" : " && " + printer.print(has_elements), place++);
  }
}

void emit_domain_check(Writer& out, const InputDecl& input, size_t place, const Program& program) {
  const Domain& domain = input.domain;
  Names names = program.names;
  Exprs axes;
  ExprMap<Expr> renamed;
  for (size_t n = 0; n < input.shape.size(); ++n) {
    axes.push_back(Axis(names.fresh(domain.axes.empty() ? "n" : domain.axes[n].name()), input.shape[n]));
    if (!domain.axes.empty()) renamed[domain.axes[n]] = axes[n];
  }
  const Expr value = Expr::make(Op::Read, is_float(input.dtype) ? Type::Real : Type::Int, axes, input.name);
  Expr holds = domain.low <= value && value <= domain.high;
  if (domain.kind == Domain::Kind::Offsets) {
    holds = select(axes[0] == 0, value == 0, value.with({axes[0] - 1}) <= value && value <= domain.high);
  }
  const Expr used = guard_accesses(substitute(domain.where, renamed), program.algorithm);

  VectorPrinter printer(program, 1);
  for (const Expr& axis : axes)
    out.open("for (i64 {0} = 0; {0} < {1}; ++{0})", printer.print(axis), printer.print(axis.extent()));
  out.line("if ({}) return ATTNC_BAD_VALUES + {};",
           printer.print(flatten_reads(simplify(!holds && used), program)), place);
  out.close(axes.size());
}

}  // namespace

void emit_arguments(Writer& out, const std::string& name, const Program& program) {
  out.open("struct Arguments");
  out.line("const {}_args& args;", name);
  emit_members(out, program);
  out.gap();
  emit_shape_checks(out, program);
  out.gap();
  out.open("int check_values() const");
  emit_null_checks(out, program);
  const std::vector<InputDecl>& inputs = program.algorithm.inputs;
  for (size_t place = 0; place < inputs.size(); ++place) {
    if (inputs[place].domain.kind != Domain::Kind::Any) emit_domain_check(out, inputs[place], place, program);
  }
  out.line("return ATTNC_OK;");
  out.close(2, ";");
}

void emit_error_function(Writer& out, const std::string& name, const Program& program) {
  const auto explain = [&](std::string_view status, std::string_view text) {
    out.line("case {}: return {};", status, c_string(text));
  };
  out.open("extern \"C\" const char* {}_error(int status)", name);
  out.open("switch (status)");
  explain("ATTNC_OK", "done");
  explain("ATTNC_BAD_CONTEXT",
          "'args' is null, or the context's 'threads' or 'splits' is not from 0 to 65536");
  explain("ATTNC_SMALL_WORKSPACE", "the workspace is too small");
  explain("ATTNC_OUT_OF_MEMORY", "there is no memory for a workspace");
  explain("ATTNC_UNSUPPORTED_CPU", "this processor lacks the kernel's instruction set");
  int place = 0;
  for (const Buffer* buffer : argument_buffers(program)) {
    const InputDecl* input = program.algorithm.find_input(buffer->name);
    explain(fmt::format("ATTNC_BAD_TENSOR + {}", place),
            fmt::format("'{}' must be {}, {}at an aligned address that is not null", buffer->name,
                        describe(*buffer), input != nullptr ? "" : "with no stride of 0, "));
    if (input != nullptr && input->domain.kind != Domain::Kind::Any) {
      explain(fmt::format("ATTNC_BAD_VALUES + {}", place),
              fmt::format("the values of '{}' must be {}", buffer->name, to_string(input->domain)));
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

}  // namespace attnc::cpu
