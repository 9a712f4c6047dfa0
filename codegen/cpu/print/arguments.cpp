#include "attnc/codegen/cpu/print/arguments.h"

#include "attnc/codegen/analysis/domain_check.h"
#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/cpu/print/vector_printer.h"
#include "attnc/codegen/emit/checks.h"
#include "attnc/codegen/emit/interface.h"
#include "attnc/dsl/ops.h"

namespace attnc::cpu {
namespace {

void emit_tensors(Writer& out, const Program& program) {
  for (const Buffer* buffer : argument_buffers(program)) {
    out.gap();
    const std::string type = fmt::format("{}{}*", buffer->role == Buffer::Role::Input ? "const " : "",
                                         element_type(buffer->dtype, program.algorithm.real_type()));
    out.line("{0} const {1} = ({0})args.{1}.data;", type, c_name(buffer->name));
    for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
      if (buffer->strides[axis] != Stride::General || buffer->shape[axis].is(1)) continue;
      out.line("const i64 {} = args.{}.strides[{}];", c_name(buffer->stride_names[axis]),
               c_name(buffer->name), axis);
    }
  }
}

void emit_domain_check(Writer& out, const InputDecl& input, size_t place, const Program& program) {
  const auto [axes, is_outside, is_used] = domain_check(input, program.algorithm, program.names);
  VectorPrinter printer(program, 1);
  for (const Expr& axis : axes)
    out.open("for (i64 {0} = 0; {0} < {1}; ++{0})", printer.print(axis), printer.print(axis.extent()));
  out.line("if ({}) return ATTNC_BAD_VALUES + {};",
           printer.print(flatten_reads(simplify(is_outside && is_used), program)), place);
  out.close(axes.size());
}

}  // namespace

void emit_arguments(Writer& out, const std::string& name, const Program& program) {
  VectorPrinter printer(program, 1);
  out.open("struct Arguments");
  out.line("const {}_args& args;", name);
  emit_scalars(out, printer, program);
  emit_tensors(out, program);
  out.gap();
  emit_shape_checks(out, printer, program);
  out.gap();
  out.open("__attribute__((noinline)) int check_values() const");
  emit_null_checks(out, printer, program);
  const std::vector<InputDecl>& inputs = program.algorithm.inputs;
  for (size_t place = 0; place < inputs.size(); ++place) {
    if (inputs[place].domain.kind != Domain::Kind::Any) emit_domain_check(out, inputs[place], place, program);
  }
  out.line("return ATTNC_OK;");
  out.close(2, ";");
}

}  // namespace attnc::cpu
