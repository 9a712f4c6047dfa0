#include "plugin.h"

#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

namespace {

constexpr const char* kFileName = "kernel.cpp";

void register_native_back_end() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    llvm::InitializeNativeTargetAsmParser();  // For inline assembly.
  });
}

bool run_clang(const std::string& text, const std::vector<std::string>& flags,
               llvm::SmallVectorImpl<char>& object, llvm::raw_ostream& log) {
  std::vector<const char*> words = {kFileName};
  for (const std::string& flag : flags) words.push_back(flag.c_str());
  clang::TextDiagnosticPrinter printer(log, new clang::DiagnosticOptions);
  clang::DiagnosticsEngine flag_errors(new clang::DiagnosticIDs, new clang::DiagnosticOptions, &printer,
                                       /*ShouldOwnClient=*/false);
  clang::CompilerInstance clang;
  if (!clang::CompilerInvocation::CreateFromArgs(clang.getInvocation(), words, flag_errors)) return false;
  clang.createDiagnostics(&printer, /*ShouldOwnClient=*/false);
  clang.setVerboseOutputStream(log);
  clang.setOutputStream(std::make_unique<llvm::raw_svector_ostream>(object));

  const auto source = llvm::MemoryBuffer::getMemBuffer(text, kFileName);
  clang.getPreprocessorOpts().addRemappedFile(kFileName, source.get());
  clang.getPreprocessorOpts().RetainRemappedFileBuffers = true;

  clang::EmitObjAction action;
  return clang.ExecuteAction(action);
}

}  // namespace

bool attnc_clang_compile(const std::string& source, const std::vector<std::string>& flags,
                         std::string& result) {
  register_native_back_end();
  llvm::SmallString<0> object;
  llvm::raw_string_ostream log(result);
  if (!run_clang(source, flags, object, log)) return false;
  result = std::string(object);
  return true;
}
