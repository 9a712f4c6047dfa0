#include "attnc/runtime/cpu/loader.h"

#include <dlfcn.h>
#include <llvm/ExecutionEngine/Orc/ObjectFileInterface.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <unistd.h>

#include <fstream>

#include "attnc/dsl/error.h"
#include "attnc/runtime/call/environment.h"

namespace attnc::cpu {
namespace {

namespace jitlink = llvm::jitlink;
namespace orc = llvm::orc;

/// Resolves a kernel's library calls as the dynamic linker would resolve ours.
///
/// ORC's own generator searches only the global scope. That lacks the libraries we depend on when
/// attnc is itself a plug-in, as it is in Python.
class LibrarySymbols : public orc::DefinitionGenerator {
 public:
  llvm::Error tryToGenerate(orc::LookupState& /*state*/, orc::LookupKind /*kind*/, orc::JITDylib& library,
                            orc::JITDylibLookupFlags /*flags*/, const orc::SymbolLookupSet& wanted) override {
    orc::SymbolMap found;
    for (const auto& [name, flags] : wanted) {
      if (void* address = dlsym(RTLD_DEFAULT, (*name).str().c_str())) {
        found[name] = {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
      }
    }
    if (found.empty()) return llvm::Error::success();
    return library.define(orc::absoluteSymbols(std::move(found)));
  }
};

/// Lists each linked function in the file where `perf` looks for the names of generated code.
class PerfMap : public orc::ObjectLinkingLayer::Plugin {
 public:
  void modifyPassConfig(orc::MaterializationResponsibility& /*unit*/, jitlink::LinkGraph& /*graph*/,
                        jitlink::PassConfiguration& passes) override {
    // Calls inside the object go by offsets, so the names of its own functions would be dropped as unused.
    passes.PrePrunePasses.emplace_back(jitlink::markAllSymbolsLive);
    passes.PostFixupPasses.emplace_back(list_functions);
  }
  llvm::Error notifyFailed(orc::MaterializationResponsibility& /*unit*/) override {
    return llvm::Error::success();
  }
  llvm::Error notifyRemovingResources(orc::JITDylib& /*library*/, orc::ResourceKey /*key*/) override {
    return llvm::Error::success();
  }
  void notifyTransferringResources(orc::JITDylib& /*library*/, orc::ResourceKey /*to*/,
                                   orc::ResourceKey /*from*/) override {}

 private:
  static llvm::Error list_functions(jitlink::LinkGraph& graph) {
    std::string lines;
    for (const jitlink::Symbol* symbol : graph.defined_symbols()) {
      if (!symbol->isCallable() || !symbol->hasName()) continue;
      lines += fmt::format("{:x} {:x} {}\n", symbol->getAddress().getValue(), symbol->getSize(),
                           symbol->getName().str());
    }
    std::ofstream(fmt::format("/tmp/perf-{}.map", getpid()), std::ios::app) << lines;
    return llvm::Error::success();
  }
};

std::unique_ptr<orc::ExecutorProcessControl> this_process() {
  auto process = orc::SelfExecutorProcessControl::Create(
      nullptr, std::make_unique<orc::InPlaceTaskDispatcher>());  // Linking starts no threads.
  if (!process) throw Error("cannot run generated code here: " + llvm::toString(process.takeError()));
  return std::move(*process);
}

}  // namespace

/// Each module has an ORC session to itself, so modules share no names, locks or failures.
class Module::Linker {
 public:
  Linker() {
    session_.setErrorReporter([this](llvm::Error error) { cause_ = llvm::toString(std::move(error)); });
    library_.addGenerator(std::make_unique<LibrarySymbols>());
    if (read_environment().perf_map) layer_.addPlugin(std::make_unique<PerfMap>());
  }
  ~Linker() { llvm::consumeError(session_.endSession()); }

  /// Links the object and returns the addresses of all that it exports.
  orc::SymbolMap link(std::string_view object) {
    auto buffer = llvm::MemoryBuffer::getMemBufferCopy(object, "kernel");
    auto interface = value_of(orc::getObjectFileInterface(session_, *buffer));
    orc::SymbolLookupSet exported;
    for (const auto& [name, flags] : interface.SymbolFlags) {
      if (flags.isExported()) exported.add(name);
    }
    if (auto error = layer_.add(library_, std::move(buffer), std::move(interface))) fail(std::move(error));
    return value_of(session_.lookup(orc::makeJITDylibSearchOrder(&library_), std::move(exported)));
  }

 private:
  [[noreturn]] void fail(llvm::Error error) const {
    const std::string effect = llvm::toString(std::move(error));
    throw Error("cannot load a compiled kernel: " + (cause_.empty() ? effect : cause_));
  }

  template <typename T>
  T value_of(llvm::Expected<T> result) const {
    if (!result) fail(result.takeError());
    return std::move(*result);
  }

  std::string cause_;  ///< A failed lookup says only that it failed. The session is told why.
  orc::ExecutionSession session_{this_process()};
  orc::ObjectLinkingLayer layer_{session_};
  orc::JITDylib& library_ = session_.createBareJITDylib("kernel");
};

Module::Module(std::string_view object) : linker_(std::make_unique<Linker>()) {
  for (const auto& [name, definition] : linker_->link(object)) {
    symbols_.emplace(*name, definition.getAddress().toPtr<void*>());
  }
}

Module::~Module() = default;

void* Module::symbol(std::string_view name) const {
  const auto found = symbols_.find(name);
  if (found == symbols_.end()) throw Error(fmt::format("the compiled kernel has no symbol '{}'", name));
  return found->second;
}

}  // namespace attnc::cpu
