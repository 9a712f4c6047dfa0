#include "attnc/codegen/cpu/emit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "attnc/codegen/c_printer.h"
#include "attnc/codegen/cpu/arguments.h"
#include "attnc/codegen/cpu/kernel.h"
#include "attnc/codegen/cpu/prelude.h"
#include "attnc/codegen/interface.h"
#include "attnc/codegen/tile_print.h"

namespace attnc::cpu {
namespace {

/// The features that a compiler has to be told about. NEON is part of every AArch64 processor.
std::vector<std::string> x86_features(const Isa& isa) {
  return isa.has("neon") ? std::vector<std::string>{} : isa.features;
}

void emit_plans(Writer& out, const std::string& name, const std::vector<Case>& cases, const Isa& isa) {
  std::vector<std::string> distinct;
  std::vector<size_t> plan_of;
  for (const Case& one : cases) {
    const std::string text = to_string(one.program);
    plan_of.push_back(std::ranges::find(distinct, text) - distinct.begin() + 1);
    if (plan_of.back() <= distinct.size()) continue;
    distinct.push_back(text);
    out.gap();
    emit_program(out, fmt::format("Plan{}", plan_of.back()), one.program, isa);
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
        fmt::format("return run_plan(Plan{}{{arguments{}}}, context, needed);", plan_of[n], splits);
    out.line("{}{}", n + 1 == cases.size() ? "" : fmt::format("if ({}) ", to_string(when)), run);
  }
  out.close();
}

void emit_entry_points(Writer& out, const std::string& name, const Isa& isa) {
  std::vector<std::string> tests = x86_features(isa);
  // Clang 14 cannot ask for it, and every processor with AVX2 has it.
  std::erase(tests, "f16c");
  for (std::string& test : tests) test = fmt::format("__builtin_cpu_supports(\"{}\")", test);
  if (!tests.empty())
    out.verbatim(
        fmt::format("static bool attnc_cpu_fits() {{\n#ifndef ATTNC_JIT\n  __builtin_cpu_init();\n  return "
                    "{};\n#endif\n  return true;\n}}\n\n",
                    fmt::join(tests, " &&\n         ")));
  out.open("extern \"C\" int {0}(const {0}_args* args, const attnc_context* context)", name);
  out.line("return {}dispatch(args, context, nullptr){};", tests.empty() ? "" : "attnc_cpu_fits() ? ",
           tests.empty() ? "" : " : ATTNC_UNSUPPORTED_CPU");
  out.close();
  out.gap();
  out.open("extern \"C\" size_t {0}_workspace_size(const {0}_args* args, const attnc_context* context)",
           name);
  out.line("size_t needed = 0;");
  out.line("{}dispatch(args, context, &needed);", tests.empty() ? "" : "if (attnc_cpu_fits()) ");
  out.line("return needed;");
  out.close();
}

}  // namespace

std::string emit(const std::string& name, const std::vector<Case>& cases, const Isa& isa) {
  const Program& program = cases[0].program;
  Writer body;
  emit_arguments(body, name, program);
  emit_plans(body, name, cases, isa);

  Writer out;
  out.line("// The attnc spec '{}', for {}. Generated code: do not edit.", program.algorithm.name, isa.name);
  out.verbatim(
      "\n#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__\n"
      "#error \"this code needs infinities and exact rounding, which -ffast-math and its parts drop\"\n"
      "#elif defined(__clang__)\n#pragma clang fp reassociate(off)\n#endif\n"
      "#pragma GCC diagnostic ignored \"-Wpsabi\"\n#pragma GCC diagnostic ignored \"-Wunused-function\"\n"
      "#pragma GCC diagnostic ignored \"-Wunused-parameter\"\n#pragma GCC diagnostic ignored "
      "\"-Wunused-variable\"\n\n"
      "typedef __SIZE_TYPE__ size_t;\ntypedef __INT32_TYPE__ int32_t;\ntypedef __INT64_TYPE__ int64_t;\n\n");
  out.verbatim(c_declarations(name, program));
  const std::string features = fmt::format("{}", fmt::join(x86_features(isa), ","));
  if (!features.empty()) {
    out.verbatim(
        fmt::format("\n#ifdef __clang__\n#pragma clang attribute push(__attribute__((target(\"{0}\"))), "
                    "apply_to = function)\n"
                    "#else\n#pragma GCC push_options\n#pragma GCC target(\"{0}\")\n#endif\n",
                    features));
  }
  out.verbatim("\nnamespace attnc_generated {\nnamespace {\n\n" +
               prelude_for(body.text(), isa, program.algorithm.real_type()) + body.text() +
               "\n}  // namespace\n}  // namespace attnc_generated\n\n");
  if (!features.empty())
    out.verbatim("#ifdef __clang__\n#pragma clang attribute pop\n#else\n#pragma GCC pop_options\n#endif\n\n");
  out.line("using attnc_generated::dispatch;");
  out.gap();
  emit_entry_points(out, name, isa);
  out.gap();
  emit_error_function(out, name, program);
  return out.text();
}

}  // namespace attnc::cpu
