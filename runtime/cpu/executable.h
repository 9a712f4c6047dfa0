#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "attnc/codegen/abi.h"
#include "attnc/runtime/cpu/loader.h"
#include "attnc/runtime/settings.h"

namespace attnc::cpu {

/// A compiled kernel and its split count, called through the same convention as one made ahead of time.
class Executable {
 public:
  Executable(const std::string& source, std::string_view entry, int64_t splits);

  size_t workspace_size(const void* args, const Settings& settings) const;
  /// Gives the kernel's status. With no workspace, it borrows one that the calling thread keeps between
  /// calls.
  int run(const void* args, const Settings& settings, std::span<std::byte> workspace) const;
  const char* explain(int status) const { return error_(status); }

 private:
  attnc_context context_for(const Settings& settings) const;

  std::shared_ptr<const Module> module_;
  int (*run_)(const void*, const attnc_context*);
  size_t (*workspace_size_)(const void*, const attnc_context*);
  const char* (*error_)(int);
  int64_t splits_;
};

}  // namespace attnc::cpu
