#include "attnc/codegen/emit/dispatch.h"

#include <algorithm>

#include "attnc/codegen/analysis/memory.h"
#include "attnc/codegen/analysis/simplify.h"
#include "attnc/dsl/ops.h"

namespace attnc {
namespace {

/// Stands for a plan's name while its text is compared with others. No identifier or comment has an '@'.
constexpr std::string_view kUnnamed = "Plan@";

std::string with_plan_name(std::string text, const std::string& name) {
  for (size_t at = 0; (at = text.find(kUnnamed, at)) != std::string::npos;)
    text.replace(at, kUnnamed.size(), name);
  return text;
}

}  // namespace

std::string emit_dispatch(Writer& out, const std::string& name, const std::vector<Case>& cases,
                          const PlanEmitter& emit_plan) {
  std::vector<PlanText> texts;
  std::vector<std::string> plans;
  std::string device;
  for (const Case& one : cases) {
    const PlanText text = emit_plan(std::string(kUnnamed), one.program);
    const auto same = std::ranges::find(texts, text);
    plans.push_back(fmt::format("Plan{}", same - texts.begin() + 1));
    if (same != texts.end()) continue;
    texts.push_back(text);
    out.gap();
    out.verbatim(with_plan_name(text.host, plans.back()));
    device += (device.empty() ? "" : "\n") + with_plan_name(text.device, plans.back());
  }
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
  return device;
}

void emit_plan_members(Writer& out, const LaunchPlan& plan, const Program& program) {
  if (program.splits.defined()) out.line("i64 {};", c_name(program.splits.name()));
  for (const Region& region : plan.workspace.regions) {
    out.line("{}* {} = nullptr;",
             element_type(program.find(region.buffer)->dtype, program.algorithm.real_type()),
             c_name(region.buffer));
  }
}

void open_layout(Writer& out, CPrinter& printer, const LaunchPlan& plan, const Program& program) {
  out.open("int check_limits() const");
  for (const Limit& limit : plan.limits)
    out.line("if ({}) return {};", printer.print(!limit.holds), limit.status);
  out.line("return ATTNC_OK;");
  out.close();
  out.gap();
  out.open(
      "size_t lay_out([[maybe_unused]] size_t workspace, [[maybe_unused]] const attnc_context& context)");
  for (const auto& [buffer, offset, bytes, end] : plan.workspace.regions) {
    out.line("{} = ({}*)(workspace + {});", c_name(buffer),
             element_type(program.find(buffer)->dtype, program.algorithm.real_type()), printer.print(offset));
    out.line("const i64 {} = {};", printer.print(end), printer.print(simplify(offset + bytes)));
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
