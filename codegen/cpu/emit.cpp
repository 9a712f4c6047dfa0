#include "attnc/codegen/cpu/emit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "attnc/codegen/cpu/prelude/prelude.h"
#include "attnc/codegen/cpu/print/arguments.h"
#include "attnc/codegen/cpu/print/kernel.h"
#include "attnc/codegen/emit/checks.h"
#include "attnc/codegen/emit/interface.h"

namespace attnc::cpu {
namespace {

/// The features that a compiler has to be told about. NEON is part of every AArch64 processor.
std::vector<std::string> x86_features(const Isa& isa) {
  return isa.has("neon") ? std::vector<std::string>{} : isa.features;
}

/// Gives the test of whether the processor fits, or nothing if every one does.
std::string emit_cpu_test(Writer& out, const Isa& isa) {
  std::vector<std::string> tests = x86_features(isa);
  // Clang 14 cannot ask for it, and every processor with AVX2 has it.
  std::erase(tests, "f16c");
  for (std::string& test : tests) test = fmt::format("__builtin_cpu_supports(\"{}\")", test);
  if (tests.empty()) return "";
  out.verbatim(
      fmt::format("static bool attnc_cpu_fits() {{\n#ifndef ATTNC_JIT\n  __builtin_cpu_init();\n  return "
                  "{};\n#endif\n  return true;\n}}\n\n",
                  fmt::join(tests, " &&\n         ")));
  return "attnc_cpu_fits()";
}

}  // namespace

std::string emit(const std::string& name, const std::vector<Case>& cases, const Isa& isa) {
  const Program& program = cases[0].program;
  Writer body;
  emit_arguments(body, name, program);
  emit_dispatch(body, name, cases, [&](const std::string& plan, const Program& one) {
    Writer text;
    emit_program(text, plan, one, isa);
    return PlanText{text.text()};
  });

  Writer out;
  out.line("// The attnc spec '{}', for {}. Generated code: do not edit.", program.algorithm.name, isa.name);
  out.verbatim(
      "\n#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__\n"
      "#error \"this code needs infinities and exact rounding, which -ffast-math and its parts drop\"\n"
      "#elif defined(__clang__)\n#pragma clang fp reassociate(off)\n"
      "#pragma clang diagnostic ignored \"-Wpass-failed\"  // Sanitizers keep some loops from unrolling.\n"
      "#endif\n"
      "#pragma GCC diagnostic ignored \"-Wpsabi\"\n#pragma GCC diagnostic ignored \"-Wunused-function\"\n"
      "#pragma GCC diagnostic ignored \"-Wunused-parameter\"\n#pragma GCC diagnostic ignored "
      "\"-Wunused-variable\"\n\n"
      "typedef __SIZE_TYPE__ size_t;\ntypedef __INT32_TYPE__ int32_t;\ntypedef __INT64_TYPE__ int64_t;\n\n");
  out.verbatim(c_declarations(name, program));
  const std::string features = fmt::format("{}", fmt::join(x86_features(isa), ","));
  if (!features.empty()) {
    // Clang's generic tuning hoists a load, for which a dot's block leaves none of 16 registers.
    const std::string_view tuning = isa.registers == 16 && isa.has("avx2") ? ",tune=znver3" : "";
    out.verbatim(
        fmt::format("\n#ifdef __clang__\n#pragma clang attribute push(__attribute__((target(\"{0}{1}\"))), "
                    "apply_to = function)\n"
                    "#else\n#pragma GCC push_options\n#pragma GCC target(\"{0}\")\n#endif\n",
                    features, tuning));
  }
  out.verbatim("\nnamespace attnc_generated {\nnamespace {\n\n" +
               prelude_for(body.text(), isa, program.algorithm.real_type()) + body.text() +
               "\n}  // namespace\n}  // namespace attnc_generated\n\n");
  if (!features.empty())
    out.verbatim("#ifdef __clang__\n#pragma clang attribute pop\n#else\n#pragma GCC pop_options\n#endif\n\n");
  out.line("using attnc_generated::dispatch;");
  out.gap();
  emit_entry_points(out, name, emit_cpu_test(out, isa));
  out.gap();
  emit_error_function(out, name, program);
  return out.text();
}

}  // namespace attnc::cpu
