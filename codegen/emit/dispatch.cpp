#include "attnc/codegen/emit/dispatch.h"

#include <map>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/codegen/tile/print.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

/// Gives the name of each case's plan.
std::vector<std::string> emit_plans(Writer& out, const std::vector<Case>& cases,
                                    const PlanEmitter& emit_plan) {
  std::map<std::string, std::string> by_text;
  std::vector<std::string> plans;
  for (const Case& one : cases) {
    const auto [entry, is_new] =
        by_text.emplace(to_string(one.program), fmt::format("Plan{}", by_text.size() + 1));
    plans.push_back(entry->second);
    if (!is_new) continue;
    out.gap();
    emit_plan(plans.back(), one.program);
  }
  return plans;
}

}  // namespace

void emit_dispatch(Writer& out, const std::string& name, const std::vector<Case>& cases,
                   const PlanEmitter& emit_plan) {
  const std::vector<std::string> plans = emit_plans(out, cases, emit_plan);
  out.gap();
  out.open("int dispatch(const {}_args* args, const attnc_context* given, size_t* needed)", name);
  out.line("attnc_context context = given != nullptr ? *given : attnc_context{{}};");
  out.line(
      "if (args == nullptr || size_t(context.threads) > 65536 || size_t(context.splits) > 65536) return "
      "ATTNC_BAD_CONTEXT;");
  out.line("if (context.parallel_for == nullptr || context.threads == 0) context.threads = 1;");
  out.line("const Arguments arguments{{*args}};");
  out.line("if (const int status = arguments.check_shapes()) return status;");
  out.line("if (const int status = needed != nullptr ? ATTNC_OK : arguments.check_values()) return status;");
  for (size_t n = 0; n < cases.size(); ++n) {
    const Program& program = cases[n].program;
    const Expr when = rewrite(cases[n].when, [](const Expr& e) {
      return e.op() == Op::Symbol ? symbol("arguments." + c_name(e.name())) : Expr();
    });
    const std::string splits =
        program.splits.defined()
            ? fmt::format(", context.splits != 0 ? context.splits : {}", program.default_splits)
            : "";
    const std::string run =
        fmt::format("return run_plan({}{{arguments{}}}, context, needed);", plans[n], splits);
    out.line("{}{}", n + 1 == cases.size() ? "" : fmt::format("if ({}) ", to_string(when)), run);
  }
  out.close();
}

void emit_plan_members(Writer& out, const Program& program) {
  if (program.splits.defined()) out.line("i64 {};", c_name(program.splits.name()));
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role != Buffer::Role::Workspace) continue;
    out.line("{}* {} = nullptr;", element_type(buffer.dtype, program.algorithm.real_type()),
             c_name(buffer.name));
  }
}

void emit_workspace_buffers(Writer& out, CPrinter& printer, const Program& program) {
  for (const Buffer& buffer : program.buffers) {
    if (buffer.role != Buffer::Role::Workspace) continue;
    out.line("{} = workspace.take<{}>({});", c_name(buffer.name),
             element_type(buffer.dtype, program.algorithm.real_type()),
             printer.print(simplify(product_of(buffer.shape, Type::Int))));
  }
}

void emit_entry_points(Writer& out, const std::string& name, std::string_view cpu_fits) {
  const auto require_cpu = [&](std::string_view otherwise) {
    if (!cpu_fits.empty()) out.line("if (!{}) return {};", cpu_fits, otherwise);
  };
  out.open("extern \"C\" int {0}(const {0}_args* args, const attnc_context* context)", name);
  require_cpu("ATTNC_UNSUPPORTED_CPU");
  out.line("return dispatch(args, context, nullptr);");
  out.close();
  out.gap();
  out.open("extern \"C\" size_t {0}_workspace_size(const {0}_args* args, const attnc_context* context)",
           name);
  require_cpu("0");
  out.line("size_t needed = 0;");
  out.line("dispatch(args, context, &needed);");
  out.line("return needed;");
  out.close();
}

}  // namespace attnc
