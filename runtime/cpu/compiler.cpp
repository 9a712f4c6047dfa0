#include "attnc/runtime/cpu/compiler.h"

#include <clang/Basic/Version.h>
#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

#include "attnc/dsl/error.h"

namespace attnc::cpu {
namespace {

constexpr const char* kFileName = "kernel.cpp";

/// These go straight to Clang's front end, where fast-math, errno, exceptions and both
/// auto-vectorisers are off unless asked for. Kernels need infinities and bring their own vectors.
std::vector<std::string> front_end_flags() {
  return {
      "-emit-obj",
      "-O2",
      "-fno-unroll-loops",  // Kernels mark the loops that gain by it, and the rest would double the compile
                            // time.
      "-std=c++17",
      "-fgnuc-version=4.2.1",
      "-DATTNC_JIT",
      "-nostdsysteminc",
      "-nobuiltininc",
      "-fno-rtti",
      "-ffp-contract=on",
      "-mprefer-vector-width=512",  // Otherwise, tuning for Intel halves each 512-bit vector.
      "-mrelocation-model",
      "pic",
      "-pic-level",
      "2",
      "-discard-value-names",
      "-disable-llvm-verifier",
      "-ferror-limit",
      "5",
#ifdef ATTNC_SANITIZE
      "-O0",  // Every access stays to be checked, and optimising the checks would take most of a test's time.
      "-mframe-pointer=all",
      "-fsanitize=address",
      // The front end knows no group called "undefined".
      "-fsanitize=alignment,array-bounds,bool,builtin,float-cast-overflow,integer-divide-by-zero",
      "-fsanitize=null,pointer-overflow,return,shift-base,shift-exponent,signed-integer-overflow,unreachable",
#endif
  };
}

std::vector<std::string> target_flags(const HostCpu& cpu) {
  std::vector<std::string> flags = {"-triple", cpu.triple, "-target-cpu", cpu.llvm_name};
  for (const auto& [feature, present] : cpu.features) {
    flags.insert(flags.end(), {"-target-feature", (present ? "+" : "-") + feature});
  }
  return flags;
}

std::vector<const char*> command_line(const Recipe& recipe) {
  std::vector<const char*> words = {kFileName};
  for (const std::string& flag : recipe.flags) words.push_back(flag.c_str());
  for (const std::string& flag : recipe.target) words.push_back(flag.c_str());
  return words;
}

void register_native_back_end() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    llvm::InitializeNativeTargetAsmParser();  // For inline assembly.
  });
}

bool run_clang(const Recipe& recipe, llvm::SmallVectorImpl<char>& object, llvm::raw_ostream& log) {
  clang::TextDiagnosticPrinter printer(log, new clang::DiagnosticOptions);
  clang::DiagnosticsEngine flag_errors(new clang::DiagnosticIDs, new clang::DiagnosticOptions, &printer,
                                       /*ShouldOwnClient=*/false);
  clang::CompilerInstance clang;
  if (!clang::CompilerInvocation::CreateFromArgs(clang.getInvocation(), command_line(recipe), flag_errors)) {
    return false;
  }
  clang.createDiagnostics(&printer, /*ShouldOwnClient=*/false);
  clang.setVerboseOutputStream(log);
  clang.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(object));

  const auto source = llvm::MemoryBuffer::getMemBuffer(recipe.source, kFileName);
  clang.getPreprocessorOpts().addRemappedFile(kFileName, source.get());
  clang.getPreprocessorOpts().RetainRemappedFileBuffers = true;

  clang::EmitObjAction action;
  return clang.ExecuteAction(action);
}

}  // namespace

Recipe recipe_for(std::string source, const HostCpu& cpu) {
  return {.source = std::move(source),
          .compiler = clang::getClangFullVersion(),
          .flags = front_end_flags(),
          .target = target_flags(cpu)};
}

std::string compile(const Recipe& recipe) {
  register_native_back_end();
  llvm::SmallString<0> object;
  std::string diagnostics;
  llvm::raw_string_ostream log(diagnostics);
  if (!run_clang(recipe, object, log)) throw Error("a generated kernel does not compile:\n" + diagnostics);
  return std::string(object);
}

}  // namespace attnc::cpu
