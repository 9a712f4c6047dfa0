#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace attnc::cpu {

/// An object file linked into this process. Its code can run for as long as the module lives.
class Module {
 public:
  /// Links `object` against the C and maths libraries, or throws an Error that says what is missing.
  explicit Module(std::string_view object);
  ~Module();

  /// The address of an `extern "C"` function or variable. Throws an Error if there is none.
  void* symbol(std::string_view name) const;

 private:
  class Linker;
  std::unique_ptr<Linker> linker_;
  std::map<std::string, void*, std::less<>> symbols_;
};

}  // namespace attnc::cpu
