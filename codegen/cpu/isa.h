#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "attnc/codegen/plan.h"

#pragma GCC visibility push(default)

namespace attnc::cpu {

/// An instruction set, as far as it shapes the generated code.
struct Isa {
  std::string name;
  int vector_bytes;
  int registers;
  /// What the code may use beyond plain C++, as LLVM spells it.
  std::vector<std::string> features;

  bool has(std::string_view feature) const;
  Machine machine(DType real, int cores) const;
};

/// The best comes first. The last, `portable512`, has 64-byte vectors with no instruction set
/// behind them, which runs the widest code on any processor.
const std::vector<Isa>& all_isas();

/// Refuses an unknown name.
const Isa& find_isa(std::string_view name);

}  // namespace attnc::cpu

#pragma GCC visibility pop
